-- Users. All the turns of a session have one user, or all have none.

ALTER TABLE harness_turns ADD COLUMN user_id text;

CREATE INDEX ON harness_turns (user_id) WHERE user_id IS NOT NULL;

-- False, with nothing changed, if the session is another user's.
CREATE FUNCTION harness_submit_for(
    _user_id text, _id text, _session_id text, _session text, _origin text, _digest text, _request bytea, _resumption bytea
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.turn'), hashtext(_id));
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    IF EXISTS (
        SELECT FROM (SELECT user_id FROM harness_turns WHERE session_id = _session_id LIMIT 1) AS turn
        WHERE user_id IS DISTINCT FROM _user_id
    ) THEN
        RETURN false;
    END IF;
    PERFORM harness_submit(_id, _session_id, _session, _origin, _digest, _request, _resumption);
    UPDATE harness_turns SET user_id = _user_id WHERE id = _id AND digest = _digest AND _user_id IS NOT NULL;
    RETURN true;
END $$;
