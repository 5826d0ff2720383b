-- Turns with `defer`. One that waits has ended, and has no job. `resumption` is its request without the prompt, which
-- a new job runs when it is resumed. `resume_wanted` keeps a resumption that came while the turn still had its job.

ALTER TABLE harness_turns ADD COLUMN resumption bytea, ADD COLUMN resume_wanted boolean NOT NULL DEFAULT false;

CREATE TABLE harness_deferred (session text PRIMARY KEY, body bytea NOT NULL);

CREATE TABLE harness_questions (
    id text PRIMARY KEY,
    session text NOT NULL REFERENCES harness_deferred ON DELETE CASCADE,
    run_id text NOT NULL,
    body bytea NOT NULL,
    answer bytea,
    answer_id text
);

CREATE INDEX ON harness_questions (session);

CREATE FUNCTION harness_defer(_session text, _body bytea) RETURNS void LANGUAGE sql AS $$
    INSERT INTO harness_deferred VALUES (_session, _body) ON CONFLICT (session) DO UPDATE SET body = _body
$$;

CREATE FUNCTION harness_ask(_session text, _id text, _run_id text, _body bytea) RETURNS void LANGUAGE sql AS $$
    INSERT INTO harness_questions VALUES (_id, _session, _run_id, _body) ON CONFLICT DO NOTHING
$$;

-- Only the first answer counts. Its id lets it be repeated.
CREATE FUNCTION harness_answer(_id text, _answer_id text, _answer bytea) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE harness_questions SET answer = _answer, answer_id = _answer_id
        WHERE id = _id AND coalesce(answer_id, _answer_id) = _answer_id;
    RETURN FOUND;
END $$;

CREATE FUNCTION harness_remove_questions(_session text, _ids text[]) RETURNS void LANGUAGE sql AS $$
    DELETE FROM harness_questions WHERE session = _session AND id = ANY(_ids)
$$;

CREATE FUNCTION harness_submit(
    _id text, _session_id text, _session text, _origin text, _digest text, _request bytea, _resumption bytea
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM harness_submit(_id, _session_id, _session, _origin, _digest, _request);
    UPDATE harness_turns SET resumption = _resumption
        WHERE id = _id AND digest = _digest AND ended_at IS NULL AND resumption IS NULL AND _resumption IS NOT NULL;
END $$;

-- False, with nothing changed, if the session has a later turn, unless that was cancelled in the queue.
CREATE FUNCTION harness_resume(_id text, _session text, _request bytea) RETURNS boolean LANGUAGE plpgsql AS $$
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
        UPDATE harness_turns SET resumption = _request, resume_wanted = true WHERE id = _id;
    ELSE
        UPDATE harness_turns SET
            job = (procrastinate_defer_jobs_v1(
                ARRAY[('harness', 'harness.turn', 0, _session, NULL, '{}', NULL)::procrastinate_job_to_defer_v1]
            ))[1],
            request = _request, resumption = _request, resume_wanted = false, steerable = true,
            ended_at = NULL, result = NULL
        WHERE id = _id;
    END IF;
    RETURN true;
END $$;

-- A turn that was cancelled just as it came to wait is cancelled all the same.
CREATE FUNCTION harness_wait(_job bigint, _result bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _session text; _cancelled boolean; _turn harness_turns;
BEGIN
    SELECT lock, abort_requested INTO _session, _cancelled FROM procrastinate_jobs WHERE id = _job;
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    PERFORM harness_end(_job, _result);
    SELECT * INTO _turn FROM harness_turns WHERE job = _job;
    IF _cancelled THEN
        PERFORM harness_withdraw(_turn.id, _session);
    ELSIF _turn.resume_wanted THEN
        PERFORM harness_resume(_turn.id, _session, _turn.resumption);
    END IF;
END $$;

-- Cancels a turn that waits.
CREATE FUNCTION harness_withdraw(_id text, _session text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    UPDATE harness_turns SET result = NULL, resumption = NULL WHERE id = _id AND ended_at IS NOT NULL;
    IF FOUND THEN
        DELETE FROM harness_questions WHERE session = _session AND run_id = _id;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION harness_forget(_session_id text, _session text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    IF EXISTS (SELECT FROM harness_turns WHERE session_id = _session_id AND ended_at IS NULL) THEN
        RETURN false;
    END IF;
    PERFORM harness_forget_messages(_session), harness_forget_parts(_session);
    DELETE FROM harness_steering WHERE session = _session;
    DELETE FROM harness_deferred WHERE session = _session;
    DELETE FROM harness_sessions WHERE session = _session;
    DELETE FROM harness_turns WHERE session_id = _session_id;
    RETURN true;
END $$;
