ALTER TABLE task_queues ADD COLUMN terms BYTEA;  -- JSON. NULL until a worker has set them

-- For people to read. Whether a job's worker lives is told by the lease in the job's `owner`.
CREATE TABLE workers (
    id     TEXT PRIMARY KEY,
    queue  TEXT NOT NULL,
    holder TEXT NOT NULL,  -- its process's lease
    about  BYTEA NOT NULL  -- JSON
);

-- A worker of release 0.1.0 knows neither a queue's terms nor who holds a job. So once a later one
-- has joined its queue, it may add jobs and finish those that it runs, and change no other.
CREATE FUNCTION refuse_old_workers() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('norma.cluster', true) IS DISTINCT FROM '2'
        AND NOT (OLD.status = 'running' AND OLD.owner = '')
        AND EXISTS (SELECT FROM task_queues WHERE queue = OLD.queue AND terms IS NOT NULL)
    THEN
        RAISE 'a later release of Norma works this queue now, so upgrade this worker';
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER refuse_old_workers BEFORE UPDATE ON jobs
    FOR EACH ROW EXECUTE FUNCTION refuse_old_workers();
