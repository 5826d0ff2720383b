-- Procrastinate 3.12, whose own steps `migrate` has run, has another function for adding a job. And turns that plugins
-- start: `unasked` counts those in a row since a submitter's.

CREATE FUNCTION harness_new_job(_session text) RETURNS bigint LANGUAGE sql AS $$
    SELECT (procrastinate_defer_jobs_v2(
        ARRAY[('harness', 'harness.turn', 0, _session, NULL, '{}', NULL, 'ordered')::procrastinate_job_to_defer_v2]
    ))[1]
$$;

CREATE OR REPLACE FUNCTION harness_submit(
    _id text, _session_id text, _session text, _origin text, _digest text, _request bytea
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.turn'), hashtext(_id));
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    IF NOT EXISTS (SELECT FROM harness_turns WHERE id = _id) THEN
        INSERT INTO harness_turns (id, job, session_id, origin, digest, request, rev) VALUES (
            _id, harness_new_job(_session), _session_id, _origin, _digest, _request,
            coalesce((SELECT rev FROM harness_transcripts WHERE session = _session), 0)
        );
    END IF;
END $$;

CREATE OR REPLACE FUNCTION harness_resume(_id text, _session text, _request bytea)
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
        UPDATE harness_turns SET resumption = _request, resume_wanted = true WHERE id = _id;
    ELSE
        UPDATE harness_turns SET
            job = harness_new_job(_session), request = _request, resumption = _request, resume_wanted = false,
            steerable = true, ended_at = NULL, result = NULL
        WHERE id = _id;
    END IF;
    RETURN true;
END $$;

ALTER TABLE harness_turns ADD COLUMN unasked integer NOT NULL DEFAULT 0;

-- Makes a turn of a plugin's steering message, with the options of the turn `_after`. False, with the message left for
-- the next turn, if the session has gone on since or waits for an answer, or if plugins have started `_most` in a row.
CREATE FUNCTION harness_wake(
    _after text, _session text, _message text, _most integer, _id text, _request bytea, _resumption bytea
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE _last harness_turns;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    SELECT * INTO _last FROM harness_turns WHERE id = _after AND unasked < _most;
    IF NOT FOUND
        OR EXISTS (SELECT FROM harness_turns WHERE session_id = _last.session_id AND job > _last.job)
        OR EXISTS (SELECT FROM harness_questions WHERE session = _session)
    THEN
        RETURN false;
    END IF;
    DELETE FROM harness_steering WHERE session = _session AND id = _message;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM harness_submit(_id, _last.session_id, _session, NULL, '', _request, _resumption);
    UPDATE harness_turns SET user_id = _last.user_id, unasked = _last.unasked + 1 WHERE id = _id;
    RETURN true;
END $$;
