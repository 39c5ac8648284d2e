-- The expression that `last_tick` belongs to. Empty in a row from schema 1.
ALTER TABLE reflow_schedule ADD COLUMN cron TEXT NOT NULL DEFAULT '';

-- Whether a job that is suspected of killing its process had started, and alone: see quarantine.rs.
ALTER TABLE reflow_job ADD COLUMN trial INTEGER NOT NULL DEFAULT 0;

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
