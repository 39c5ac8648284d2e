-- The expression that `last_tick` belongs to. Empty in a row from schema 1.
-- This table comes first, since a running worker's tick locks it before `reflow_job`.
ALTER TABLE reflow_schedule ADD COLUMN cron TEXT NOT NULL DEFAULT '';

-- Whether a job that is suspected of killing its process had started, and alone: see quarantine.rs.
ALTER TABLE reflow_job ADD COLUMN trial BIGINT NOT NULL DEFAULT 0;

-- For a job that waits for children, how long the end of one may wait for the others: see ties.rs.
ALTER TABLE reflow_job ADD COLUMN linger BIGINT;

-- The rules for its steps' paths. A job that has started keeps those that its checkpoints and keys were made under.
ALTER TABLE reflow_job ADD COLUMN paths BIGINT NOT NULL DEFAULT 2;
UPDATE reflow_job SET paths = 1 WHERE job IN (SELECT id FROM river_job WHERE attempted_at IS NOT NULL AND state <> 'completed');

-- For a wait that nothing has been sent to yet, the name of its signal.
ALTER TABLE reflow_checkpoint ADD COLUMN signal TEXT NOT NULL DEFAULT '';
CREATE INDEX reflow_open_wait ON reflow_checkpoint (job, signal, turn) WHERE signal <> '';

-- The foreign key would lock a second row for each checkpoint, whose writer has locked the job already.
ALTER TABLE reflow_checkpoint DROP CONSTRAINT reflow_checkpoint_job_fkey;
CREATE FUNCTION reflow_cascade() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        EXECUTE format('TRUNCATE %I.reflow_checkpoint', TG_TABLE_SCHEMA);
    ELSE
        EXECUTE format('DELETE FROM %I.reflow_checkpoint WHERE job = ANY($1)', TG_TABLE_SCHEMA)
            USING ARRAY(SELECT job FROM gone);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER reflow_cascade AFTER DELETE ON reflow_job REFERENCING OLD TABLE AS gone EXECUTE FUNCTION reflow_cascade();
CREATE TRIGGER reflow_truncate AFTER TRUNCATE ON reflow_job EXECUTE FUNCTION reflow_cascade();

-- The slot of the wait that a signal is for, if one was open, and whether its sender chose that.
ALTER TABLE reflow_signal ADD COLUMN wait TEXT NOT NULL DEFAULT '';
ALTER TABLE reflow_signal ADD COLUMN addressed BOOLEAN NOT NULL DEFAULT FALSE;
DROP INDEX reflow_signal_by_job;
CREATE INDEX reflow_signal_by_job ON reflow_signal (job, name, serial);
CREATE INDEX reflow_signal_by_wait ON reflow_signal (job, wait);

-- The jobs that a job has started: its children, and the jobs that undo its steps, which have no slot.
-- A row outlasts its child. `status` is empty until that has ended.
CREATE TABLE reflow_child (
    parent BIGINT NOT NULL REFERENCES reflow_job ON DELETE CASCADE,
    ticket TEXT NOT NULL,
    child TEXT NOT NULL UNIQUE,
    slot TEXT NOT NULL,
    path TEXT NOT NULL,
    undo TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT '',
    outcome TEXT,
    -- Whether the parent is to send it again, should it come to it and find it failed.
    again BOOLEAN NOT NULL DEFAULT FALSE,
    PRIMARY KEY (parent, ticket)
);
CREATE INDEX reflow_child_by_status ON reflow_child (parent, status);

-- What a job has done that can be undone, in order: see undo.rs.
CREATE TABLE reflow_undo (
    serial BIGSERIAL PRIMARY KEY,
    job BIGINT NOT NULL REFERENCES reflow_job ON DELETE CASCADE,
    step_key TEXT NOT NULL,
    effect TEXT NOT NULL,
    slot TEXT NOT NULL,
    path TEXT NOT NULL,
    undo TEXT NOT NULL,
    input TEXT NOT NULL,
    stage TEXT NOT NULL DEFAULT 'due',
    UNIQUE (job, step_key, effect)
);
CREATE INDEX reflow_undo_due ON reflow_undo (job, serial) WHERE stage = 'due' AND undo <> '';

-- A job's limits, and the key that it shares them under: see limits.rs.
ALTER TABLE river_job ADD COLUMN limit_key TEXT COLLATE "C" NOT NULL DEFAULT '',
    ADD COLUMN at_once BIGINT, ADD COLUMN starts BIGINT, ADD COLUMN period_ms BIGINT;
-- A statement that spells the state like this cannot be planned on River's index, which mixes the keys.
CREATE INDEX reflow_due ON river_job (queue, limit_key, priority, scheduled_at, id) WHERE (state = 'available') IS TRUE;
CREATE INDEX reflow_busy ON river_job (limit_key) WHERE (state = 'running') IS TRUE AND limit_key <> '';

-- River knows only one kind of job here.
DROP INDEX IF EXISTS river_job_kind;
-- Most traces are long enough to be compressed, and the default method is slow. Some servers have no other.
DO $$ BEGIN
    EXECUTE 'ALTER TABLE river_job ALTER COLUMN metadata SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN
END $$;

CREATE TABLE reflow_start (
    limit_key TEXT COLLATE "C" NOT NULL,
    serial BIGINT NOT NULL,
    counts_until BIGINT NOT NULL,
    PRIMARY KEY (limit_key, serial)
);

-- Tells those who wait, whoever ends the job: see watch.rs. Listeners share an advisory lock, so the
-- work is spared while there are none. One that arrives waits for the transactions that did not tell.
CREATE FUNCTION reflow_tell() RETURNS trigger LANGUAGE plpgsql AS
'BEGIN PERFORM pg_notify(''reflow_ended'', NEW.args ->> ''uuid''); RETURN NULL; END';
CREATE TRIGGER reflow_ended AFTER UPDATE OF state ON river_job FOR EACH ROW
WHEN (CASE WHEN NEW.finalized_at IS NOT NULL AND OLD.finalized_at IS NULL
    THEN NOT pg_try_advisory_xact_lock(hashtext('reflow_ended')) END)
EXECUTE FUNCTION reflow_tell();
