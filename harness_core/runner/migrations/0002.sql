-- Steering. A message waits here until a turn has put it in the conversation. `running` says whether a turn was there
-- to take it, and `after_job` is the session's latest turn at the time, so a later one knows it for older than its prompt.

CREATE TABLE harness_steering (
    position bigint GENERATED ALWAYS AS IDENTITY,
    session text,
    id text,
    after_job bigint NOT NULL,
    running boolean NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (session, id)
);

ALTER TABLE harness_turns ADD COLUMN steerable boolean NOT NULL DEFAULT true;

-- Null, with nothing changed, if there is no such session.
CREATE FUNCTION harness_steer(_session_id text, _session text, _id text, _body bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    INSERT INTO harness_steering (session, id, after_job, running, body)
        SELECT _session, _id, max(job), bool_or(steerable AND ended_at IS NULL), _body
        FROM harness_turns WHERE session_id = _session_id HAVING count(*) > 0
        ON CONFLICT DO NOTHING;
    RETURN (SELECT running FROM harness_steering WHERE session = _session AND id = _id);
END $$;

CREATE FUNCTION harness_remove_steering(_session text, _ids text[]) RETURNS void LANGUAGE sql AS $$
    DELETE FROM harness_steering WHERE session = _session AND id = ANY(_ids)
$$;

-- False, with nothing changed, while a message waits.
CREATE FUNCTION harness_close_steering(_session text, _job bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    IF EXISTS (SELECT FROM harness_steering WHERE session = _session) THEN
        RETURN false;
    END IF;
    UPDATE harness_turns SET steerable = false WHERE job = _job;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION harness_forget(_session_id text, _session text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    IF EXISTS (SELECT FROM harness_turns WHERE session_id = _session_id AND ended_at IS NULL) THEN
        RETURN false;
    END IF;
    PERFORM harness_forget_messages(_session), harness_forget_parts(_session);
    DELETE FROM harness_steering WHERE session = _session;
    DELETE FROM harness_sessions WHERE session = _session;
    DELETE FROM harness_turns WHERE session_id = _session_id;
    RETURN true;
END $$;

-- In version 1 a turn that named no folder had its session's workspace, and the tools for it. Now it must ask for one.
-- The request is searched as bytes, since a prompt may hold what `jsonb` cannot. A quote inside a text is escaped.
UPDATE harness_turns SET request = '{"workspace":{},'::bytea || substring(request FROM 2)
    WHERE position(',"cwd":'::bytea IN request) = 0 AND position(',"workspace":'::bytea IN request) = 0;
