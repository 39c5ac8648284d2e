-- The expression that `last_tick` belongs to. Empty in a row from schema 1.
ALTER TABLE reflow_schedule ADD COLUMN cron TEXT NOT NULL DEFAULT '';

-- Whether a job that is suspected of killing its process had started, and alone: see quarantine.rs.
ALTER TABLE reflow_job ADD COLUMN trial INTEGER NOT NULL DEFAULT 0;

-- For a job that waits for children, how long the end of one may wait for the others: see ties.rs.
ALTER TABLE reflow_job ADD COLUMN linger INTEGER;

-- The rules for its steps' paths. A job that has started keeps those that its checkpoints and keys were made under.
ALTER TABLE reflow_job ADD COLUMN paths INTEGER NOT NULL DEFAULT 2;
UPDATE reflow_job SET paths = 1 WHERE job IN (SELECT id FROM river_job WHERE attempted_at IS NOT NULL AND state <> 'completed');

-- For a wait that nothing has been sent to yet, the name of its signal.
ALTER TABLE reflow_checkpoint ADD COLUMN signal TEXT NOT NULL DEFAULT '';
CREATE INDEX reflow_open_wait ON reflow_checkpoint (job, signal, turn) WHERE signal <> '';

-- The slot of the wait that a signal is for, if one was open, and whether its sender chose that.
ALTER TABLE reflow_signal ADD COLUMN wait TEXT NOT NULL DEFAULT '';
ALTER TABLE reflow_signal ADD COLUMN addressed BOOLEAN NOT NULL DEFAULT FALSE;
DROP INDEX reflow_signal_by_job;
CREATE INDEX reflow_signal_by_job ON reflow_signal (job, name, serial);
CREATE INDEX reflow_signal_by_wait ON reflow_signal (job, wait);

-- The jobs that a job has started: its children, and the jobs that undo its steps, which have no slot.
-- A row outlasts its child. `status` is empty until that has ended.
CREATE TABLE reflow_child (
    parent INTEGER NOT NULL,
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
    serial INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL,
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

CREATE TRIGGER reflow_cascade_ties AFTER DELETE ON reflow_job
BEGIN
    DELETE FROM reflow_child WHERE parent = OLD.job;
    DELETE FROM reflow_undo WHERE job = OLD.job;
END;

-- A job's limits, and the key that it shares them under: see limits.rs.
ALTER TABLE river_job ADD COLUMN limit_key TEXT NOT NULL DEFAULT '';
ALTER TABLE river_job ADD COLUMN at_once INTEGER;
ALTER TABLE river_job ADD COLUMN starts INTEGER;
ALTER TABLE river_job ADD COLUMN period_ms INTEGER;
CREATE INDEX reflow_due ON river_job (queue, limit_key, priority, scheduled_at, id) WHERE state = 'available';
CREATE INDEX reflow_busy ON river_job (limit_key) WHERE state = 'running' AND limit_key <> '';

CREATE TABLE reflow_start (
    limit_key TEXT NOT NULL,
    serial INTEGER NOT NULL,
    counts_until INTEGER NOT NULL,
    PRIMARY KEY (limit_key, serial)
) WITHOUT ROWID;
