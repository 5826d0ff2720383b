-- What has been forgotten, so that each runner deletes its own files of it, however long it was away. `digest` is a
-- hash of the id.

CREATE TABLE harness_forgotten (
    kind text CHECK (kind IN ('session', 'user')),
    digest text,
    at timestamptz NOT NULL UNIQUE,
    PRIMARY KEY (digest, kind)
);

-- The lock makes the rows visible in the order of their times, so a runner goes on from the last that it has read.
CREATE FUNCTION harness_note_forgotten(_kind text, _digest text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.forgotten'), 0);
    INSERT INTO harness_forgotten
        SELECT _kind, _digest, greatest(clock_timestamp(), max(at) + interval '1 microsecond') FROM harness_forgotten
        ON CONFLICT (digest, kind) DO UPDATE SET at = excluded.at;
END $$;

CREATE FUNCTION harness_forget(_session_id text, _session text, _digest text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF NOT harness_forget(_session_id, _session) THEN
        RETURN false;
    END IF;
    PERFORM harness_note_forgotten('session', _digest);
    RETURN true;
END $$;

-- A resumed turn's request may hold a launch, which no redacting hook has seen, so it goes when the turn ends. It is no
-- longer the same as `resumption`, which stays. `resume_with` is one that came while the turn still had its job.

ALTER TABLE harness_turns ADD COLUMN resume_with bytea;
UPDATE harness_turns SET resume_with = resumption WHERE resume_wanted AND ended_at IS NULL;
ALTER TABLE harness_turns DROP COLUMN resume_wanted;
DROP FUNCTION harness_resume;

-- False, with nothing changed, if the session has a later turn, unless that was cancelled in the queue.
CREATE FUNCTION harness_resume(_id text, _session text, _request bytea, _resumption bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE _turn harness_turns;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    SELECT * INTO _turn FROM harness_turns WHERE id = _id AND resumption IS NOT NULL FOR UPDATE;
    IF NOT FOUND OR EXISTS (
        SELECT FROM harness_turns
        WHERE session_id = _turn.session_id AND job > _turn.job AND (ended_at IS NULL OR attempts > 0)
    ) THEN
        RETURN false;
    ELSIF _turn.ended_at IS NULL THEN
        UPDATE harness_turns SET resume_with = _request, resumption = _resumption WHERE id = _id;
    ELSE
        UPDATE harness_turns SET
            job = harness_new_job(_session), request = _request, resumption = _resumption, steerable = true,
            ended_at = NULL, result = NULL
        WHERE id = _id;
    END IF;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION harness_end(_job bigint, _result bytea) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM procrastinate_finish_job_v1(_job, 'succeeded', true);
    UPDATE harness_turns SET ended_at = now(), result = _result, request = NULL, resume_with = NULL WHERE job = _job;
END $$;

CREATE OR REPLACE FUNCTION harness_wait(_job bigint, _result bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _session text; _cancelled boolean; _turn harness_turns;
BEGIN
    SELECT lock, abort_requested INTO _session, _cancelled FROM procrastinate_jobs WHERE id = _job;
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    SELECT * INTO _turn FROM harness_turns WHERE job = _job;
    PERFORM harness_end(_job, _result);
    IF _cancelled THEN
        PERFORM harness_withdraw(_turn.id, _session);
    ELSIF _turn.resume_with IS NOT NULL THEN
        PERFORM harness_resume(_turn.id, _session, _turn.resume_with, _turn.resumption);
    END IF;
END $$;
