-- The expression that `last_tick` belongs to. Empty in a row from schema 1.
-- This table comes first, since a running worker's tick locks it before `reflow_job`.
ALTER TABLE reflow_schedule ADD COLUMN cron TEXT NOT NULL DEFAULT '';

-- Whether a job that is suspected of killing its process had started, and alone: see quarantine.rs.
ALTER TABLE reflow_job ADD COLUMN trial BIGINT NOT NULL DEFAULT 0;
