--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: procrastinate_job_event_type; Type: TYPE; Schema: public; Owner: -
--

CREATE TYPE public.procrastinate_job_event_type AS ENUM (
    'deferred',
    'started',
    'deferred_for_retry',
    'failed',
    'succeeded',
    'cancelled',
    'abort_requested',
    'aborted',
    'scheduled',
    'retried'
);


--
-- Name: procrastinate_job_status; Type: TYPE; Schema: public; Owner: -
--

CREATE TYPE public.procrastinate_job_status AS ENUM (
    'todo',
    'doing',
    'succeeded',
    'failed',
    'cancelled',
    'aborting',
    'aborted'
);


--
-- Name: procrastinate_job_to_defer_v1; Type: TYPE; Schema: public; Owner: -
--

CREATE TYPE public.procrastinate_job_to_defer_v1 AS (
	queue_name character varying,
	task_name character varying,
	priority integer,
	lock text,
	queueing_lock text,
	args jsonb,
	scheduled_at timestamp with time zone
);


--
-- Name: harness_append(text, text, bytea, boolean); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_append(_session text, _batch text, _body bytea, _replace boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE _position bigint;
BEGIN
    INSERT INTO harness_conversations AS old (session, batches) VALUES (_session, 1)
        ON CONFLICT (session) DO UPDATE SET batches = old.batches + 1 RETURNING batches INTO _position;
    INSERT INTO harness_messages VALUES (_session, _batch, _position, _body) ON CONFLICT DO NOTHING;
    IF FOUND AND _replace THEN
        DELETE FROM harness_messages WHERE session = _session AND batch <> _batch;
        UPDATE harness_conversations SET checkpoint = NULL WHERE session = _session;
    END IF;
END $$;


--
-- Name: harness_begin(bigint, text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_begin(_job bigint, _runner text) RETURNS TABLE(id text, session_id text, request bytea, cancelled boolean)
    LANGUAGE sql
    AS $$
    UPDATE harness_turns AS turn SET runner = _runner, attempts = job.attempts + 1 FROM procrastinate_jobs AS job
        WHERE turn.job = _job AND job.id = _job RETURNING turn.id, turn.session_id, turn.request, job.abort_requested
$$;


--
-- Name: harness_cancel(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_cancel(_job bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    CASE (SELECT status FROM procrastinate_jobs WHERE id = _job FOR UPDATE)
        WHEN 'todo' THEN PERFORM harness_end(_job, NULL);
        WHEN 'doing' THEN PERFORM procrastinate_cancel_job_v1(_job, true, false);
        ELSE NULL;
    END CASE;
END $$;


--
-- Name: harness_end(bigint, bytea); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_end(_job bigint, _result bytea) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM procrastinate_finish_job_v1(_job, 'succeeded', true);
    UPDATE harness_turns SET ended_at = now(), result = _result, request = NULL WHERE job = _job;
END $$;


--
-- Name: harness_forget(text, text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_forget(_session_id text, _session text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    IF EXISTS (SELECT FROM harness_turns WHERE session_id = _session_id AND ended_at IS NULL) THEN
        RETURN false;
    END IF;
    PERFORM harness_forget_messages(_session), harness_forget_parts(_session);
    DELETE FROM harness_sessions WHERE session = _session;
    DELETE FROM harness_turns WHERE session_id = _session_id;
    RETURN true;
END $$;


--
-- Name: harness_forget_messages(text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_forget_messages(_session text) RETURNS void
    LANGUAGE sql
    AS $$
    DELETE FROM harness_conversations WHERE session = _session
$$;


--
-- Name: harness_forget_parts(text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_forget_parts(_session text) RETURNS void
    LANGUAGE sql
    AS $$
    DELETE FROM harness_transcripts WHERE session = _session
$$;


--
-- Name: harness_hold(bigint, integer); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_hold(_job bigint, _attempt integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM FROM procrastinate_jobs WHERE id = _job AND attempts = _attempt AND status = 'doing' FOR SHARE;
    IF NOT FOUND AND _job IS NOT NULL THEN
        RAISE 'job % is no longer held', _job USING ERRCODE = 'HR001';
    END IF;
    RETURN true;
END $$;


--
-- Name: harness_keep_files(text, bytea); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_keep_files(_session text, _files bytea) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO harness_sessions VALUES (_session, _files) ON CONFLICT (session) DO UPDATE SET files = _files;
END $$;


--
-- Name: harness_put_parts(text, bigint, bigint, bigint, text[], bigint[], bytea[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_put_parts(_session text, _seen bigint, _rev bigint, _count bigint, _parts text[], _revs bigint[], _bodies bytea[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO harness_transcripts (session) VALUES (_session) ON CONFLICT DO NOTHING;
    UPDATE harness_transcripts SET rev = _rev, parts = _count WHERE session = _session AND rev = _seen;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO harness_parts SELECT _session, * FROM unnest(_parts, _revs, _bodies)
        ON CONFLICT (session, part) DO UPDATE SET rev = excluded.rev, body = excluded.body;
    RETURN true;
END $$;


--
-- Name: harness_requeue(bigint, integer); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_requeue(_job bigint, _attempt integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE _cancelled boolean;
BEGIN
    SELECT abort_requested INTO _cancelled FROM procrastinate_jobs
        WHERE id = _job AND attempts = _attempt AND status = 'doing' FOR UPDATE SKIP LOCKED;
    IF _cancelled THEN
        PERFORM harness_end(_job, NULL);
    ELSIF NOT _cancelled THEN
        PERFORM procrastinate_retry_job_v2(_job, NULL, NULL, NULL, NULL);
    END IF;
    RETURN _cancelled IS NOT NULL;
END $$;


--
-- Name: harness_set_checkpoint(text, bytea); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_set_checkpoint(_session text, _checkpoint bytea) RETURNS void
    LANGUAGE sql
    AS $$
    INSERT INTO harness_conversations (session, checkpoint) VALUES (_session, _checkpoint)
        ON CONFLICT (session) DO UPDATE SET checkpoint = _checkpoint
$$;


--
-- Name: harness_submit(text, text, text, text, text, bytea); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.harness_submit(_id text, _session_id text, _session text, _origin text, _digest text, _request bytea) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE _job bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('harness.turn'), hashtext(_id));
    PERFORM pg_advisory_xact_lock(hashtext('harness.session'), hashtext(_session));
    IF NOT EXISTS (SELECT FROM harness_turns WHERE id = _id) THEN
        _job := (procrastinate_defer_jobs_v1(
            ARRAY[('harness', 'harness.turn', 0, _session, NULL, '{}', NULL)::procrastinate_job_to_defer_v1]
        ))[1];
        INSERT INTO harness_turns (id, job, session_id, origin, digest, request, rev) VALUES (
            _id, _job, _session_id, _origin, _digest, _request,
            coalesce((SELECT rev FROM harness_transcripts WHERE session = _session), 0)
        );
    END IF;
END $$;


--
-- Name: procrastinate_cancel_job_v1(bigint, boolean, boolean); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_cancel_job_v1(job_id bigint, abort boolean, delete_job boolean) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
BEGIN
    IF delete_job THEN
        DELETE FROM procrastinate_jobs
        WHERE id = job_id AND status = 'todo'
        RETURNING id INTO _job_id;
    END IF;
    IF _job_id IS NULL THEN
        IF abort THEN
            UPDATE procrastinate_jobs
            SET abort_requested = true,
                status = CASE status
                    WHEN 'todo' THEN 'cancelled'::procrastinate_job_status ELSE status
                END
            WHERE id = job_id AND status IN ('todo', 'doing')
            RETURNING id INTO _job_id;
        ELSE
            UPDATE procrastinate_jobs
            SET status = 'cancelled'::procrastinate_job_status
            WHERE id = job_id AND status = 'todo'
            RETURNING id INTO _job_id;
        END IF;
    END IF;
    RETURN _job_id;
END;
$$;


--
-- Name: procrastinate_defer_jobs_v1(public.procrastinate_job_to_defer_v1[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_defer_jobs_v1(jobs public.procrastinate_job_to_defer_v1[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    job_ids bigint[];
BEGIN
    WITH inserted_jobs AS (
        INSERT INTO procrastinate_jobs (queue_name, task_name, priority, lock, queueing_lock, args, scheduled_at)
        SELECT (job).queue_name,
               (job).task_name,
               (job).priority,
               (job).lock,
               (job).queueing_lock,
               (job).args,
               (job).scheduled_at
        FROM unnest(jobs) AS job
        RETURNING id
    )
    SELECT array_agg(id) FROM inserted_jobs INTO job_ids;

    RETURN job_ids;
END;
$$;


--
-- Name: procrastinate_defer_periodic_job_v2(character varying, character varying, character varying, character varying, integer, character varying, bigint, jsonb); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_defer_periodic_job_v2(_queue_name character varying, _lock character varying, _queueing_lock character varying, _task_name character varying, _priority integer, _periodic_id character varying, _defer_timestamp bigint, _args jsonb) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
	_job_id bigint;
	_defer_id bigint;
BEGIN
    INSERT
        INTO procrastinate_periodic_defers (task_name, periodic_id, defer_timestamp)
        VALUES (_task_name, _periodic_id, _defer_timestamp)
        ON CONFLICT DO NOTHING
        RETURNING id into _defer_id;

    IF _defer_id IS NULL THEN
        RETURN NULL;
    END IF;

    UPDATE procrastinate_periodic_defers
        SET job_id = (
            SELECT COALESCE((
                SELECT unnest(procrastinate_defer_jobs_v1(
                    ARRAY[
                        ROW(
                            _queue_name,
                            _task_name,
                            _priority,
                            _lock,
                            _queueing_lock,
                            _args,
                            NULL::timestamptz
                        )
                    ]::procrastinate_job_to_defer_v1[]
                ))
            ), NULL)
        )
        WHERE id = _defer_id
        RETURNING job_id INTO _job_id;

    DELETE
        FROM procrastinate_periodic_defers
        USING (
            SELECT id
            FROM procrastinate_periodic_defers
            WHERE procrastinate_periodic_defers.task_name = _task_name
            AND procrastinate_periodic_defers.periodic_id = _periodic_id
            AND procrastinate_periodic_defers.defer_timestamp < _defer_timestamp
            ORDER BY id
            FOR UPDATE
        ) to_delete
        WHERE procrastinate_periodic_defers.id = to_delete.id;

    RETURN _job_id;
END;
$$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: procrastinate_jobs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.procrastinate_jobs (
    id bigint NOT NULL,
    queue_name character varying(128) NOT NULL,
    task_name character varying(128) NOT NULL,
    priority integer DEFAULT 0 NOT NULL,
    lock text,
    queueing_lock text,
    args jsonb DEFAULT '{}'::jsonb NOT NULL,
    status public.procrastinate_job_status DEFAULT 'todo'::public.procrastinate_job_status NOT NULL,
    scheduled_at timestamp with time zone,
    attempts integer DEFAULT 0 NOT NULL,
    abort_requested boolean DEFAULT false NOT NULL,
    worker_id bigint,
    CONSTRAINT check_not_todo_abort_requested CHECK ((NOT ((status = 'todo'::public.procrastinate_job_status) AND (abort_requested = true))))
);


--
-- Name: procrastinate_fetch_job_v2(character varying[], bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_fetch_job_v2(target_queue_names character varying[], p_worker_id bigint) RETURNS public.procrastinate_jobs
    LANGUAGE plpgsql
    AS $$
DECLARE
	found_jobs procrastinate_jobs;
BEGIN
    WITH candidate AS (
        SELECT jobs.*
            FROM procrastinate_jobs AS jobs
            WHERE
                -- reject the job if its lock has earlier or higher priority jobs
                NOT EXISTS (
                    SELECT 1
                        FROM procrastinate_jobs AS other_jobs
                        WHERE
                            jobs.lock IS NOT NULL
                            AND other_jobs.lock = jobs.lock
                            AND (
                                -- job with same lock is already running
                                other_jobs.status = 'doing'
                                OR
                                -- job with same lock is waiting and has higher priority (or same priority but was queued first)
                                (
                                    other_jobs.status = 'todo'
                                    AND (
                                        other_jobs.priority > jobs.priority
                                        OR (
                                        other_jobs.priority = jobs.priority
                                        AND other_jobs.id < jobs.id
                                        )
                                    )
                                )
                            )
                )
                AND jobs.status = 'todo'
                AND (target_queue_names IS NULL OR jobs.queue_name = ANY( target_queue_names ))
                AND (jobs.scheduled_at IS NULL OR jobs.scheduled_at <= now())
            ORDER BY jobs.priority DESC, jobs.id ASC LIMIT 1
            FOR UPDATE OF jobs SKIP LOCKED
    )
    UPDATE procrastinate_jobs
        SET status = 'doing', worker_id = p_worker_id
        FROM candidate
        WHERE procrastinate_jobs.id = candidate.id
        RETURNING procrastinate_jobs.* INTO found_jobs;

 RETURN found_jobs;
END;
$$;


--
-- Name: procrastinate_finish_job_v1(bigint, public.procrastinate_job_status, boolean); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_finish_job_v1(job_id bigint, end_status public.procrastinate_job_status, delete_job boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
BEGIN
    IF end_status NOT IN ('succeeded', 'failed', 'aborted') THEN
        RAISE 'End status should be either "succeeded", "failed" or "aborted" (job id: %)', job_id;
    END IF;
    IF delete_job THEN
        DELETE FROM procrastinate_jobs
        WHERE id = job_id AND status IN ('todo', 'doing')
        RETURNING id INTO _job_id;
    ELSE
        UPDATE procrastinate_jobs
        SET status = end_status,
            abort_requested = false,
            attempts = CASE status
                WHEN 'doing' THEN attempts + 1 ELSE attempts
            END
        WHERE id = job_id AND status IN ('todo', 'doing')
        RETURNING id INTO _job_id;
    END IF;
    IF _job_id IS NULL THEN
        RAISE 'Job was not found or not in "doing" or "todo" status (job id: %)', job_id;
    END IF;
END;
$$;


--
-- Name: procrastinate_notify_queue_abort_job_v1(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_notify_queue_abort_job_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
DECLARE
    payload TEXT;
BEGIN
    SELECT json_build_object('type', 'abort_job_requested', 'job_id', NEW.id)::text INTO payload;
	PERFORM pg_notify('procrastinate_queue_v1#' || NEW.queue_name, payload);
	PERFORM pg_notify('procrastinate_any_queue_v1', payload);
	RETURN NEW;
END;
$$;


--
-- Name: procrastinate_notify_queue_job_inserted_v1(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_notify_queue_job_inserted_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
DECLARE
    payload TEXT;
BEGIN
    SELECT json_build_object('type', 'job_inserted', 'job_id', NEW.id)::text INTO payload;
	PERFORM pg_notify('procrastinate_queue_v1#' || NEW.queue_name, payload);
	PERFORM pg_notify('procrastinate_any_queue_v1', payload);
	RETURN NEW;
END;
$$;


--
-- Name: procrastinate_prune_stalled_workers_v1(double precision); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_prune_stalled_workers_v1(seconds_since_heartbeat double precision) RETURNS TABLE(worker_id bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN QUERY
    DELETE FROM procrastinate_workers
    WHERE last_heartbeat < NOW() - (seconds_since_heartbeat || 'SECOND')::INTERVAL
    RETURNING procrastinate_workers.id;
END;
$$;


--
-- Name: procrastinate_register_worker_v1(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_register_worker_v1() RETURNS TABLE(worker_id bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN QUERY
    INSERT INTO procrastinate_workers DEFAULT VALUES
    RETURNING procrastinate_workers.id;
END;
$$;


--
-- Name: procrastinate_retry_job_v1(bigint, timestamp with time zone, integer, character varying, character varying); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_retry_job_v1(job_id bigint, retry_at timestamp with time zone, new_priority integer, new_queue_name character varying, new_lock character varying) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
    _abort_requested boolean;
BEGIN
    SELECT abort_requested FROM procrastinate_jobs
    WHERE id = job_id AND status = 'doing'
    FOR UPDATE
    INTO _abort_requested;
    IF _abort_requested THEN
        UPDATE procrastinate_jobs
        SET status = 'failed'::procrastinate_job_status
        WHERE id = job_id AND status = 'doing'
        RETURNING id INTO _job_id;
    ELSE
        UPDATE procrastinate_jobs
        SET status = 'todo'::procrastinate_job_status,
            attempts = attempts + 1,
            scheduled_at = retry_at,
            priority = COALESCE(new_priority, priority),
            queue_name = COALESCE(new_queue_name, queue_name),
            lock = COALESCE(new_lock, lock)
        WHERE id = job_id AND status = 'doing'
        RETURNING id INTO _job_id;
    END IF;

    IF _job_id IS NULL THEN
        RAISE 'Job was not found or not in "doing" status (job id: %)', job_id;
    END IF;
END;
$$;


--
-- Name: procrastinate_retry_job_v2(bigint, timestamp with time zone, integer, character varying, character varying); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_retry_job_v2(job_id bigint, retry_at timestamp with time zone, new_priority integer, new_queue_name character varying, new_lock character varying) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
    _abort_requested boolean;
    _current_status procrastinate_job_status;
BEGIN
    SELECT status, abort_requested FROM procrastinate_jobs
    WHERE id = job_id AND status IN ('doing', 'failed')
    FOR UPDATE
    INTO _current_status, _abort_requested;
    IF _current_status = 'doing' AND _abort_requested THEN
        UPDATE procrastinate_jobs
        SET status = 'failed'::procrastinate_job_status
        WHERE id = job_id AND status = 'doing'
        RETURNING id INTO _job_id;
    ELSE
        UPDATE procrastinate_jobs
        SET status = 'todo'::procrastinate_job_status,
            attempts = attempts + 1,
            scheduled_at = retry_at,
            priority = COALESCE(new_priority, priority),
            queue_name = COALESCE(new_queue_name, queue_name),
            lock = COALESCE(new_lock, lock)
        WHERE id = job_id AND status IN ('doing', 'failed')
        RETURNING id INTO _job_id;
    END IF;

    IF _job_id IS NULL THEN
        RAISE 'Job was not found or has an invalid status to retry (job id: %)', job_id;
    END IF;

END;
$$;


--
-- Name: procrastinate_trigger_abort_requested_events_procedure_v1(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_trigger_abort_requested_events_procedure_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO procrastinate_events(job_id, type)
        VALUES (NEW.id, 'abort_requested'::procrastinate_job_event_type);
    RETURN NEW;
END;
$$;


--
-- Name: procrastinate_trigger_function_scheduled_events_v1(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_trigger_function_scheduled_events_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO procrastinate_events(job_id, type, at)
        VALUES (NEW.id, 'scheduled'::procrastinate_job_event_type, NEW.scheduled_at);

	RETURN NEW;
END;
$$;


--
-- Name: procrastinate_trigger_function_status_events_insert_v1(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_trigger_function_status_events_insert_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO procrastinate_events(job_id, type)
        VALUES (NEW.id, 'deferred'::procrastinate_job_event_type);
	RETURN NEW;
END;
$$;


--
-- Name: procrastinate_trigger_function_status_events_update_v1(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_trigger_function_status_events_update_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    WITH t AS (
        SELECT CASE
            WHEN OLD.status = 'todo'::procrastinate_job_status
                AND NEW.status = 'doing'::procrastinate_job_status
                THEN 'started'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'todo'::procrastinate_job_status
                THEN 'deferred_for_retry'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'failed'::procrastinate_job_status
                THEN 'failed'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'succeeded'::procrastinate_job_status
                THEN 'succeeded'::procrastinate_job_event_type
            WHEN OLD.status = 'todo'::procrastinate_job_status
                AND (
                    NEW.status = 'cancelled'::procrastinate_job_status
                    OR NEW.status = 'failed'::procrastinate_job_status
                    OR NEW.status = 'succeeded'::procrastinate_job_status
                )
                THEN 'cancelled'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'aborted'::procrastinate_job_status
                THEN 'aborted'::procrastinate_job_event_type
            WHEN OLD.status = 'failed'::procrastinate_job_status
                AND NEW.status = 'todo'::procrastinate_job_status
                THEN 'retried'::procrastinate_job_event_type
            ELSE NULL
        END as event_type
    )
    INSERT INTO procrastinate_events(job_id, type)
        SELECT NEW.id, t.event_type
        FROM t
        WHERE t.event_type IS NOT NULL;
	RETURN NEW;
END;
$$;


--
-- Name: procrastinate_unlink_periodic_defers_v1(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_unlink_periodic_defers_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE procrastinate_periodic_defers
    SET job_id = NULL
    WHERE job_id = OLD.id;
    RETURN OLD;
END;
$$;


--
-- Name: procrastinate_unregister_worker_v1(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_unregister_worker_v1(worker_id bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM procrastinate_workers
    WHERE id = worker_id;
END;
$$;


--
-- Name: procrastinate_update_heartbeat_v1(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.procrastinate_update_heartbeat_v1(worker_id bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE procrastinate_workers
    SET last_heartbeat = NOW()
    WHERE id = worker_id;
END;
$$;


--
-- Name: harness_conversations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.harness_conversations (
    session text NOT NULL,
    batches bigint DEFAULT 0 NOT NULL,
    checkpoint bytea
);


--
-- Name: harness_messages; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.harness_messages (
    session text NOT NULL,
    batch text NOT NULL,
    "position" bigint NOT NULL,
    body bytea NOT NULL
);


--
-- Name: harness_parts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.harness_parts (
    session text NOT NULL,
    part text NOT NULL,
    rev bigint NOT NULL,
    body bytea NOT NULL
);


--
-- Name: harness_schema; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.harness_schema (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: harness_sessions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.harness_sessions (
    session text NOT NULL,
    files bytea NOT NULL
);


--
-- Name: harness_transcripts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.harness_transcripts (
    session text NOT NULL,
    rev bigint DEFAULT 0 NOT NULL,
    parts bigint DEFAULT 0 NOT NULL
);


--
-- Name: harness_turns; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.harness_turns (
    id text NOT NULL,
    job bigint NOT NULL,
    session_id text NOT NULL,
    origin text,
    digest text NOT NULL,
    request bytea,
    rev bigint NOT NULL,
    submitted_at timestamp with time zone DEFAULT now() NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    runner text,
    ended_at timestamp with time zone,
    result bytea
);


--
-- Name: procrastinate_events; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.procrastinate_events (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    type public.procrastinate_job_event_type,
    at timestamp with time zone DEFAULT now()
);


--
-- Name: procrastinate_events_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.procrastinate_events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: procrastinate_events_id_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.procrastinate_events_id_seq OWNED BY public.procrastinate_events.id;


--
-- Name: procrastinate_jobs_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.procrastinate_jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: procrastinate_jobs_id_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.procrastinate_jobs_id_seq OWNED BY public.procrastinate_jobs.id;


--
-- Name: procrastinate_periodic_defers; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.procrastinate_periodic_defers (
    id bigint NOT NULL,
    task_name character varying(128) NOT NULL,
    defer_timestamp bigint,
    job_id bigint,
    periodic_id character varying(128) DEFAULT ''::character varying NOT NULL
);


--
-- Name: procrastinate_periodic_defers_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.procrastinate_periodic_defers_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: procrastinate_periodic_defers_id_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.procrastinate_periodic_defers_id_seq OWNED BY public.procrastinate_periodic_defers.id;


--
-- Name: procrastinate_workers; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.procrastinate_workers (
    id bigint NOT NULL,
    last_heartbeat timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: procrastinate_workers_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.procrastinate_workers ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.procrastinate_workers_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: procrastinate_events id; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.procrastinate_events ALTER COLUMN id SET DEFAULT nextval('public.procrastinate_events_id_seq'::regclass);


--
-- Name: procrastinate_jobs id; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.procrastinate_jobs ALTER COLUMN id SET DEFAULT nextval('public.procrastinate_jobs_id_seq'::regclass);


--
-- Name: procrastinate_periodic_defers id; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.procrastinate_periodic_defers ALTER COLUMN id SET DEFAULT nextval('public.procrastinate_periodic_defers_id_seq'::regclass);


--
-- Data for Name: harness_conversations; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.harness_conversations VALUES ('remote', 2, '\x7b2268616e646c65223a225b5c22726573705f325c222c322c5c226563303433653138623965623835393165376630383664365c225d222c2270726f7669646572223a226f70656e6169222c226f776e6572223a223636343630613037306663383336343765643165322f363634363061303730666364643431663937346663222c226465636973696f6e223a22346662663135613032333734613432356437633032666630227d');
INSERT INTO public.harness_conversations VALUES ('orders', 4, NULL);
INSERT INTO public.harness_conversations VALUES ('packing', 2, NULL);


--
-- Data for Name: harness_messages; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.harness_messages VALUES ('remote', '66460a0a8d96b8601ea4f', 1, '\x5b7b22726f6c65223a2275736572222c2274657874223a224b65657020746861742e222c227475726e223a7b2272756e4964223a2272656d6f74652d31227d7d5d');
INSERT INTO public.harness_messages VALUES ('remote', '66460a0aa16eefcdd151a', 2, '\x5b7b22726f6c65223a22617373697374616e74222c2274657874223a224b65707420746f6f2e222c22726561736f6e696e67223a5b7b2274797065223a22726561736f6e696e67222c2274657874223a22222c2270726f7669646572223a226f70656e6169222c2264617461223a7b226174223a5b302c305d2c227068617365223a2266696e616c5f616e73776572227d7d5d7d5d');
INSERT INTO public.harness_messages VALUES ('orders', '66460a0abc9d0482785bd', 1, '\x5b7b22726f6c65223a2275736572222c2274657874223a225768657265206973206f7264657220373f222c227475726e223a7b2272756e4964223a226f726465722d37227d7d5d');
INSERT INTO public.harness_messages VALUES ('orders', '66460a0abf4ea00f5ede7', 2, '\x5b7b22726f6c65223a22617373697374616e74222c2263616c6c73223a5b7b2274797065223a22746f6f6c43616c6c222c226964223a2263616c6c5f315f30222c226e616d65223a22636f756e74222c2261726773223a7b7d7d5d7d5d');
INSERT INTO public.harness_messages VALUES ('orders', '66460a0ac8259b9424b76', 3, '\x5b7b22726f6c65223a22746f6f6c222c2263616c6c4964223a2263616c6c5f315f30222c226e616d65223a22636f756e74222c2274657874223a22636f756e742031227d5d');
INSERT INTO public.harness_messages VALUES ('orders', '66460a0ac928dd037b48a', 4, '\x5b7b22726f6c65223a22617373697374616e74222c2274657874223a22417420746865206465706f742e227d5d');
INSERT INTO public.harness_messages VALUES ('packing', '66460a0ad1d3f79c65447', 1, '\x5b7b22726f6c65223a2275736572222c2274657874223a225061636b206f7264657220382e222c227475726e223a7b2272756e4964223a226f726465722d38227d7d5d');
INSERT INTO public.harness_messages VALUES ('packing', '66460a0ad3281b94dbae5', 2, '\x5b7b22726f6c65223a22617373697374616e74222c2263616c6c73223a5b7b2274797065223a22746f6f6c43616c6c222c226964223a2263616c6c5f315f30222c226e616d65223a2262617368222c2261726773223a7b22636f6d6d616e64223a226563686f2068616c66203e205c2224544d504449522f68616c662e7478745c223b20746f75636820737461727465643b20736c656570203630227d7d5d7d5d');


--
-- Data for Name: harness_parts; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.harness_parts VALUES ('remote', '_9b502bb80def41b5bd6680804f9aac56', 1, '\x7b226964223a2272656d6f74652d313a38366534636235352e33222c22736571223a312c22726576223a312c22637265617465644174223a22323032372d30312d30365430363a31333a35352e3332362b30303a3030222c22726f6c65223a2275736572222c2274797065223a2274657874222c22636f6e74656e74223a224b65657020746861742e222c22746f6f6c223a6e756c6c2c227061796c6f6164223a6e756c6c7d');
INSERT INTO public.harness_parts VALUES ('remote', '_75d2e3a05261e9c454c0b2e1218f6792', 3, '\x7b226964223a2272656d6f74652d313a38366534636235352e34222c22736571223a322c22726576223a332c22637265617465644174223a22323032372d30312d30365430363a31333a35352e3430302b30303a3030222c22726f6c65223a22617373697374616e74222c2274797065223a2274657874222c22636f6e74656e74223a224b65707420746f6f2e222c22746f6f6c223a6e756c6c2c227061796c6f6164223a6e756c6c7d');
INSERT INTO public.harness_parts VALUES ('orders', '_cc6d261a2a0a8d7a6619ff611704d094', 1, '\x7b226964223a226f726465722d373a39386664653366642e33222c22736571223a312c22726576223a312c22637265617465644174223a22323032372d30312d30365430363a31333a35352e3531352b30303a3030222c22726f6c65223a2275736572222c2274797065223a2274657874222c22636f6e74656e74223a225768657265206973206f7264657220373f222c22746f6f6c223a6e756c6c2c227061796c6f6164223a6e756c6c7d');
INSERT INTO public.harness_parts VALUES ('orders', '_0aa6c35387dbcc8fc3da79b12b4d2f38', 3, '\x7b226964223a226f726465722d373a39386664653366642e35222c22736571223a322c22726576223a332c22637265617465644174223a22323032372d30312d30365430363a31333a35352e3535342b30303a3030222c22726f6c65223a22617373697374616e74222c2274797065223a22746f6f6c222c22636f6e74656e74223a22636f756e742031222c22746f6f6c223a22636f756e74222c227061796c6f6164223a7b7d7d');
INSERT INTO public.harness_parts VALUES ('orders', '_f78a03ebcb929a03d0ef608fc2c771d9', 5, '\x7b226964223a226f726465722d373a39386664653366642e37222c22736571223a332c22726576223a352c22637265617465644174223a22323032372d30312d30365430363a31333a35352e3536342b30303a3030222c22726f6c65223a22617373697374616e74222c2274797065223a2274657874222c22636f6e74656e74223a22417420746865206465706f742e222c22746f6f6c223a6e756c6c2c227061796c6f6164223a6e756c6c7d');
INSERT INTO public.harness_parts VALUES ('packing', '_3f6e7485ebbe591f29a1a7bab9655bbf', 1, '\x7b226964223a226f726465722d383a38623636616264622e33222c22736571223a312c22726576223a312c22637265617465644174223a22323032372d30312d30365430363a31333a35352e3630322b30303a3030222c22726f6c65223a2275736572222c2274797065223a2274657874222c22636f6e74656e74223a225061636b206f7264657220382e222c22746f6f6c223a6e756c6c2c227061796c6f6164223a6e756c6c7d');
INSERT INTO public.harness_parts VALUES ('packing', '_8e193664c8e5009cf550e2179467345a', 2, '\x7b226964223a226f726465722d383a38623636616264622e35222c22736571223a322c22726576223a322c22637265617465644174223a22323032372d30312d30365430363a31333a35352e3631302b30303a3030222c22726f6c65223a22617373697374616e74222c2274797065223a22746f6f6c222c22636f6e74656e74223a22222c22746f6f6c223a2262617368222c227061796c6f6164223a7b22636f6d6d616e64223a226563686f2068616c66203e205c2224544d504449522f68616c662e7478745c223b20746f75636820737461727465643b20736c656570203630227d7d');


--
-- Data for Name: harness_schema; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.harness_schema VALUES (1, '2027-01-06 06:13:54.02975+00');


--
-- Data for Name: harness_sessions; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.harness_sessions VALUES ('remote', '\x7b2273657373696f6e223a7b226964223a2272656d6f7465222c22637265617465644174223a22323032372d30312d30365430363a31333a35352e3331302b30303a3030222c22757064617465644174223a22323032372d30312d30365430363a31333a35352e3430382b30303a3030222c227469746c65223a224b65657020746861742e222c22637764223a222f7372762f6578616d706c652f73746174652d776f726b7370616365732f72656d6f7465222c2263616c6c6572223a7b226167656e744964223a6e756c6c2c226167656e744e616d65223a6e756c6c2c226163746f72223a6e756c6c2c2270726f6a6563744964223a6e756c6c7d2c226d6f64656c223a226f70656e61693a7363726970746564222c226c61737452756e4964223a2272656d6f74652d31222c22636f6e74657874546f6b656e73223a3131302c22776f726b7370616365223a7b7d2c22636f7374223a6e756c6c2c2276657273696f6e223a317d2c227374617465223a6e756c6c2c2270726f6d7074223a227b5c6e20205c226c61756e63685c223a207b7d2c5c6e20205c226f70656e696e675c223a205b5c6e202020207b5c6e2020202020205c2269645c223a205c2273797374656d5c222c5c6e2020202020205c22746578745c223a205c22596f75206b65657020612073686f70277320626f6f6b732e5c222c5c6e2020202020205c227469746c655c223a205c2257686f20796f75206172655c222c5c6e2020202020205c226f726465725c223a20302c5c6e2020202020205c226275646765745c223a2032303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22656e7669726f6e6d656e745c222c5c6e2020202020205c22746578745c223a205c2254686520776f726b696e6720666f6c646572206973202f7372762f6578616d706c652f73746174652d776f726b7370616365732f72656d6f74652e5c222c5c6e2020202020205c227469746c655c223a205c22456e7669726f6e6d656e745c222c5c6e2020202020205c226f726465725c223a2031302c5c6e2020202020205c226275646765745c223a206e756c6c2c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22696e737472756374696f6e735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c22496e737472756374696f6e735c222c5c6e2020202020205c226f726465725c223a2032302c5c6e2020202020205c226275646765745c223a2032303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22626c6f636b735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c224d656d6f727920626c6f636b735c222c5c6e2020202020205c226f726465725c223a2033302c5c6e2020202020205c226275646765745c223a2031363030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c2272756c65735c222c5c6e2020202020205c22746578745c223a205c222323206d6f6e65795c5c6e476976652070726963657320696e206575726f732e5c222c5c6e2020202020205c227469746c655c223a205c2252756c65735c222c5c6e2020202020205c226f726465725c223a2034302c5c6e2020202020205c226275646765745c223a2032303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c227265666572656e6365735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c225265666572656e6365735c222c5c6e2020202020205c226f726465725c223a2035302c5c6e2020202020205c226275646765745c223a206e756c6c2c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22736b696c6c735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c22536b696c6c735c222c5c6e2020202020205c226f726465725c223a2036302c5c6e2020202020205c226275646765745c223a2033303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c226167656e74735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c224167656e74735c222c5c6e2020202020205c226f726465725c223a2036352c5c6e2020202020205c226275646765745c223a2033303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c226b6e6f776c656467655c222c5c6e2020202020205c22746578745c223a205c224561726c6965722073657373696f6e73206c656674206e6f7465732e20536561726368207468656d206265666f726520796f752061736b2074686520706572736f6e20666f7220776861742074686579206d6179206861766520746f6c6420796f752e5c5c6e5c5c6e232320686f6d652e6d645c5c6e5374617274206174205b5b6c6962726172792f7465615d5d2e5c222c5c6e2020202020205c227469746c655c223a205c224b6e6f776c656467655c222c5c6e2020202020205c226f726465725c223a2038302c5c6e2020202020205c226275646765745c223a20323030302c5c6e2020202020205c2264796e616d69635c223a2066616c73655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22746f6f6c735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c22546f6f6c735c222c5c6e2020202020205c226f726465725c223a2039302c5c6e2020202020205c226275646765745c223a206e756c6c2c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d5c6e20205d2c5c6e20205c226c617465725c223a205b5d2c5c6e20205c2276657273696f6e5c223a20315c6e7d5c6e222c2273697a6573223a7b7d2c227370656e74223a7b2272656d6f74652d31223a7b227265717565737473223a312c22696e707574546f6b656e73223a3130302c226f7574707574546f6b656e73223a31302c22636163686552656164546f6b656e73223a34302c2263616368655772697465546f6b656e73223a302c22636f7374223a6e756c6c7d7d7d');
INSERT INTO public.harness_sessions VALUES ('packing', '\x7b2273657373696f6e223a7b226964223a227061636b696e67222c22637265617465644174223a22323032372d30312d30365430363a31333a35352e3630302b30303a3030222c22757064617465644174223a22323032372d30312d30365430363a31333a35352e3630372b30303a3030222c227469746c65223a225061636b206f7264657220382e222c22637764223a222f7372762f6578616d706c652f73746174652d776f726b7370616365732f7061636b696e67222c2263616c6c6572223a7b226167656e744964223a6e756c6c2c226167656e744e616d65223a6e756c6c2c226163746f72223a6e756c6c2c2270726f6a6563744964223a6e756c6c7d2c226d6f64656c223a226f70656e61692d636861743a7363726970746564222c226c61737452756e4964223a226f726465722d38222c22636f6e74657874546f6b656e73223a3131302c22776f726b7370616365223a7b7d2c22636f7374223a6e756c6c2c2276657273696f6e223a317d2c227374617465223a6e756c6c2c2270726f6d7074223a227b5c6e20205c226c61756e63685c223a207b7d2c5c6e20205c226f70656e696e675c223a205b5c6e202020207b5c6e2020202020205c2269645c223a205c2273797374656d5c222c5c6e2020202020205c22746578745c223a205c22596f75206b65657020612073686f70277320626f6f6b732e5c222c5c6e2020202020205c227469746c655c223a205c2257686f20796f75206172655c222c5c6e2020202020205c226f726465725c223a20302c5c6e2020202020205c226275646765745c223a2032303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22656e7669726f6e6d656e745c222c5c6e2020202020205c22746578745c223a205c2254686520776f726b696e6720666f6c646572206973202f7372762f6578616d706c652f73746174652d776f726b7370616365732f7061636b696e672e5c222c5c6e2020202020205c227469746c655c223a205c22456e7669726f6e6d656e745c222c5c6e2020202020205c226f726465725c223a2031302c5c6e2020202020205c226275646765745c223a206e756c6c2c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22696e737472756374696f6e735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c22496e737472756374696f6e735c222c5c6e2020202020205c226f726465725c223a2032302c5c6e2020202020205c226275646765745c223a2032303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22626c6f636b735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c224d656d6f727920626c6f636b735c222c5c6e2020202020205c226f726465725c223a2033302c5c6e2020202020205c226275646765745c223a2031363030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c2272756c65735c222c5c6e2020202020205c22746578745c223a205c222323206d6f6e65795c5c6e476976652070726963657320696e206575726f732e5c222c5c6e2020202020205c227469746c655c223a205c2252756c65735c222c5c6e2020202020205c226f726465725c223a2034302c5c6e2020202020205c226275646765745c223a2032303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c227265666572656e6365735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c225265666572656e6365735c222c5c6e2020202020205c226f726465725c223a2035302c5c6e2020202020205c226275646765745c223a206e756c6c2c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22736b696c6c735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c22536b696c6c735c222c5c6e2020202020205c226f726465725c223a2036302c5c6e2020202020205c226275646765745c223a2033303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c226167656e74735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c224167656e74735c222c5c6e2020202020205c226f726465725c223a2036352c5c6e2020202020205c226275646765745c223a2033303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c226b6e6f776c656467655c222c5c6e2020202020205c22746578745c223a205c224561726c6965722073657373696f6e73206c656674206e6f7465732e20536561726368207468656d206265666f726520796f752061736b2074686520706572736f6e20666f7220776861742074686579206d6179206861766520746f6c6420796f752e5c5c6e5c5c6e232320686f6d652e6d645c5c6e5374617274206174205b5b6c6962726172792f7465615d5d2e5c222c5c6e2020202020205c227469746c655c223a205c224b6e6f776c656467655c222c5c6e2020202020205c226f726465725c223a2038302c5c6e2020202020205c226275646765745c223a20323030302c5c6e2020202020205c2264796e616d69635c223a2066616c73655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22746f6f6c735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c22546f6f6c735c222c5c6e2020202020205c226f726465725c223a2039302c5c6e2020202020205c226275646765745c223a206e756c6c2c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d5c6e20205d2c5c6e20205c226c617465725c223a205b5d2c5c6e20205c2276657273696f6e5c223a20315c6e7d5c6e222c2273697a6573223a7b7d2c227370656e74223a7b226f726465722d38223a7b227265717565737473223a312c22696e707574546f6b656e73223a3130302c226f7574707574546f6b656e73223a31302c22636163686552656164546f6b656e73223a302c2263616368655772697465546f6b656e73223a302c22636f7374223a6e756c6c7d7d7d');
INSERT INTO public.harness_sessions VALUES ('orders', '\x7b2273657373696f6e223a7b226964223a226f7264657273222c22637265617465644174223a22323032372d30312d30365430363a31333a35352e3531332b30303a3030222c22757064617465644174223a22323032372d30312d30365430363a31333a35352e3537312b30303a3030222c227469746c65223a225768657265206973206f7264657220373f222c22637764223a222f7372762f6578616d706c652f73746174652d776f726b7370616365732f6f7264657273222c2263616c6c6572223a7b226167656e744964223a6e756c6c2c226167656e744e616d65223a6e756c6c2c226163746f72223a6e756c6c2c2270726f6a6563744964223a6e756c6c7d2c226d6f64656c223a226f70656e61692d636861743a7363726970746564222c226c61737452756e4964223a226f726465722d37222c22636f6e74657874546f6b656e73223a3131302c22776f726b7370616365223a7b7d2c22636f7374223a6e756c6c2c2276657273696f6e223a317d2c227374617465223a227b5c6e20205c22706c7567696e735c223a207b5c6e202020205c22636f756e7465725c223a207b5c6e2020202020205c22636f756e745c223a20315c6e202020207d5c6e20207d2c5c6e20205c2276657273696f6e5c223a20315c6e7d5c6e222c2270726f6d7074223a227b5c6e20205c226c61756e63685c223a207b7d2c5c6e20205c226f70656e696e675c223a205b5c6e202020207b5c6e2020202020205c2269645c223a205c2273797374656d5c222c5c6e2020202020205c22746578745c223a205c22596f75206b65657020612073686f70277320626f6f6b732e5c222c5c6e2020202020205c227469746c655c223a205c2257686f20796f75206172655c222c5c6e2020202020205c226f726465725c223a20302c5c6e2020202020205c226275646765745c223a2032303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22656e7669726f6e6d656e745c222c5c6e2020202020205c22746578745c223a205c2254686520776f726b696e6720666f6c646572206973202f7372762f6578616d706c652f73746174652d776f726b7370616365732f6f72646572732e5c222c5c6e2020202020205c227469746c655c223a205c22456e7669726f6e6d656e745c222c5c6e2020202020205c226f726465725c223a2031302c5c6e2020202020205c226275646765745c223a206e756c6c2c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22696e737472756374696f6e735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c22496e737472756374696f6e735c222c5c6e2020202020205c226f726465725c223a2032302c5c6e2020202020205c226275646765745c223a2032303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22626c6f636b735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c224d656d6f727920626c6f636b735c222c5c6e2020202020205c226f726465725c223a2033302c5c6e2020202020205c226275646765745c223a2031363030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c2272756c65735c222c5c6e2020202020205c22746578745c223a205c222323206d6f6e65795c5c6e476976652070726963657320696e206575726f732e5c222c5c6e2020202020205c227469746c655c223a205c2252756c65735c222c5c6e2020202020205c226f726465725c223a2034302c5c6e2020202020205c226275646765745c223a2032303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c227265666572656e6365735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c225265666572656e6365735c222c5c6e2020202020205c226f726465725c223a2035302c5c6e2020202020205c226275646765745c223a206e756c6c2c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22736b696c6c735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c22536b696c6c735c222c5c6e2020202020205c226f726465725c223a2036302c5c6e2020202020205c226275646765745c223a2033303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c226167656e74735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c224167656e74735c222c5c6e2020202020205c226f726465725c223a2036352c5c6e2020202020205c226275646765745c223a2033303030302c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c226b6e6f776c656467655c222c5c6e2020202020205c22746578745c223a205c224561726c6965722073657373696f6e73206c656674206e6f7465732e20536561726368207468656d206265666f726520796f752061736b2074686520706572736f6e20666f7220776861742074686579206d6179206861766520746f6c6420796f752e5c5c6e5c5c6e232320686f6d652e6d645c5c6e5374617274206174205b5b6c6962726172792f7465615d5d2e5c222c5c6e2020202020205c227469746c655c223a205c224b6e6f776c656467655c222c5c6e2020202020205c226f726465725c223a2038302c5c6e2020202020205c226275646765745c223a20323030302c5c6e2020202020205c2264796e616d69635c223a2066616c73655c6e202020207d2c5c6e202020207b5c6e2020202020205c2269645c223a205c22746f6f6c735c222c5c6e2020202020205c22746578745c223a205c225c222c5c6e2020202020205c227469746c655c223a205c22546f6f6c735c222c5c6e2020202020205c226f726465725c223a2039302c5c6e2020202020205c226275646765745c223a206e756c6c2c5c6e2020202020205c2264796e616d69635c223a20747275655c6e202020207d5c6e20205d2c5c6e20205c226c617465725c223a205b5d2c5c6e20205c2276657273696f6e5c223a20315c6e7d5c6e222c2273697a6573223a7b7d2c227370656e74223a7b226f726465722d37223a7b227265717565737473223a322c22696e707574546f6b656e73223a3230302c226f7574707574546f6b656e73223a32302c22636163686552656164546f6b656e73223a302c2263616368655772697465546f6b656e73223a302c22636f7374223a6e756c6c7d7d7d');


--
-- Data for Name: harness_transcripts; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.harness_transcripts VALUES ('remote', 3, 2);
INSERT INTO public.harness_transcripts VALUES ('orders', 5, 3);
INSERT INTO public.harness_transcripts VALUES ('packing', 2, 2);


--
-- Data for Name: harness_turns; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.harness_turns VALUES ('remote-1', 1, 'remote', NULL, '0f4db4ca0456db7fdd8e99d86be680a963adf83c344a2f0cb9ef4cbebd71ca5d', NULL, 0, '2027-01-06 06:13:54.719547+00', 1, 'example:1422', '2027-01-06 06:13:55.411459+00', '\x7b2272756e4964223a2272656d6f74652d31222c2273657373696f6e4964223a2272656d6f7465222c22737461747573223a22646f6e65222c22616e73776572223a224b65707420746f6f2e222c227573616765223a7b227265717565737473223a312c22696e707574546f6b656e73223a3130302c226f7574707574546f6b656e73223a31302c22636163686552656164546f6b656e73223a34302c2263616368655772697465546f6b656e73223a302c22636f7374223a6e756c6c7d2c2264656e696564223a5b5d2c226572726f72223a6e756c6c7d');
INSERT INTO public.harness_turns VALUES ('order-7', 2, 'orders', NULL, 'f4b64f1527f42187a10b286689575e0734f0c79adc0d281ca99df7162fd00ba2', NULL, 0, '2027-01-06 06:13:55.488766+00', 1, 'example:1422', '2027-01-06 06:13:55.574946+00', '\x7b2272756e4964223a226f726465722d37222c2273657373696f6e4964223a226f7264657273222c22737461747573223a22646f6e65222c22616e73776572223a22417420746865206465706f742e222c227573616765223a7b227265717565737473223a322c22696e707574546f6b656e73223a3230302c226f7574707574546f6b656e73223a32302c22636163686552656164546f6b656e73223a302c2263616368655772697465546f6b656e73223a302c22636f7374223a6e756c6c7d2c2264656e696564223a5b5d2c226572726f72223a6e756c6c7d');
INSERT INTO public.harness_turns VALUES ('order-8', 3, 'packing', NULL, '2df53c912217c5e193002b077fcb5b48953a822ec30c49bd271ac76159ec7c62', '\x7b2270726f6d7074223a225061636b206f7264657220382e222c22746f6f6c73223a5b2262617368225d2c22616c6c6f77223a5b2262617368225d7d', 0, '2027-01-06 06:13:55.586823+00', 1, 'example:1422', NULL, NULL);
INSERT INTO public.harness_turns VALUES ('order-9', 4, 'packing', NULL, 'f171fdbe934b8b724e76c43f37d988f6b5a2dc781fabbb90894ba3b28d8310a5', '\x7b2270726f6d7074223a22416e64206f7264657220393f222c226174746163686d656e7473223a5b7b2264617461223a225648647649477068636e4d7543673d3d222c226e616d65223a226f726465722e747874227d5d2c22746f6f6c73223a5b5d7d', 2, '2027-01-06 06:13:55.703438+00', 0, NULL, NULL, NULL);
INSERT INTO public.harness_turns VALUES ('order-10', 5, 'packing', NULL, 'eef65d166340bf30f6d410f635ac85fb58cf3030696e1da1e568a196102ef5cb', NULL, 2, '2027-01-06 06:13:55.706301+00', 0, NULL, '2027-01-06 06:13:55.708728+00', NULL);


--
-- Data for Name: procrastinate_events; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.procrastinate_events VALUES (5, 3, 'deferred', '2027-01-06 06:13:55.586823+00');
INSERT INTO public.procrastinate_events VALUES (6, 3, 'started', '2027-01-06 06:13:55.588912+00');
INSERT INTO public.procrastinate_events VALUES (7, 4, 'deferred', '2027-01-06 06:13:55.703438+00');


--
-- Data for Name: procrastinate_jobs; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.procrastinate_jobs VALUES (3, 'harness', 'harness.turn', 0, 'packing', NULL, '{}', 'doing', NULL, 0, false, 1);
INSERT INTO public.procrastinate_jobs VALUES (4, 'harness', 'harness.turn', 0, 'packing', NULL, '{}', 'todo', NULL, 0, false, NULL);


--
-- Data for Name: procrastinate_periodic_defers; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: procrastinate_workers; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.procrastinate_workers OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-06 06:13:55.226142+00');


--
-- Name: procrastinate_events_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.procrastinate_events_id_seq', 8, true);


--
-- Name: procrastinate_jobs_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.procrastinate_jobs_id_seq', 5, true);


--
-- Name: procrastinate_periodic_defers_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.procrastinate_periodic_defers_id_seq', 1, false);


--
-- Name: procrastinate_workers_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.procrastinate_workers_id_seq', 1, true);


--
-- Name: harness_conversations harness_conversations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.harness_conversations
    ADD CONSTRAINT harness_conversations_pkey PRIMARY KEY (session);


--
-- Name: harness_messages harness_messages_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.harness_messages
    ADD CONSTRAINT harness_messages_pkey PRIMARY KEY (session, batch);


--
-- Name: harness_parts harness_parts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.harness_parts
    ADD CONSTRAINT harness_parts_pkey PRIMARY KEY (session, part);


--
-- Name: harness_schema harness_schema_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.harness_schema
    ADD CONSTRAINT harness_schema_pkey PRIMARY KEY (version);


--
-- Name: harness_sessions harness_sessions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.harness_sessions
    ADD CONSTRAINT harness_sessions_pkey PRIMARY KEY (session);


--
-- Name: harness_transcripts harness_transcripts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.harness_transcripts
    ADD CONSTRAINT harness_transcripts_pkey PRIMARY KEY (session);


--
-- Name: harness_turns harness_turns_job_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.harness_turns
    ADD CONSTRAINT harness_turns_job_key UNIQUE (job);


--
-- Name: harness_turns harness_turns_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.harness_turns
    ADD CONSTRAINT harness_turns_pkey PRIMARY KEY (id);


--
-- Name: procrastinate_events procrastinate_events_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.procrastinate_events
    ADD CONSTRAINT procrastinate_events_pkey PRIMARY KEY (id);


--
-- Name: procrastinate_jobs procrastinate_jobs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.procrastinate_jobs
    ADD CONSTRAINT procrastinate_jobs_pkey PRIMARY KEY (id);


--
-- Name: procrastinate_periodic_defers procrastinate_periodic_defers_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.procrastinate_periodic_defers
    ADD CONSTRAINT procrastinate_periodic_defers_pkey PRIMARY KEY (id);


--
-- Name: procrastinate_periodic_defers procrastinate_periodic_defers_unique; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.procrastinate_periodic_defers
    ADD CONSTRAINT procrastinate_periodic_defers_unique UNIQUE (task_name, periodic_id, defer_timestamp);


--
-- Name: procrastinate_workers procrastinate_workers_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.procrastinate_workers
    ADD CONSTRAINT procrastinate_workers_pkey PRIMARY KEY (id);


--
-- Name: harness_parts_session_rev_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX harness_parts_session_rev_idx ON public.harness_parts USING btree (session, rev);


--
-- Name: harness_turns_origin_job_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX harness_turns_origin_job_idx ON public.harness_turns USING btree (origin, job) WHERE (origin IS NOT NULL);


--
-- Name: harness_turns_session_id_job_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX harness_turns_session_id_job_idx ON public.harness_turns USING btree (session_id, job);


--
-- Name: idx_procrastinate_jobs_worker_not_null; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idx_procrastinate_jobs_worker_not_null ON public.procrastinate_jobs USING btree (worker_id) WHERE ((worker_id IS NOT NULL) AND (status = 'doing'::public.procrastinate_job_status));


--
-- Name: idx_procrastinate_workers_last_heartbeat; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idx_procrastinate_workers_last_heartbeat ON public.procrastinate_workers USING btree (last_heartbeat);


--
-- Name: procrastinate_events_job_id_fkey_v1; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX procrastinate_events_job_id_fkey_v1 ON public.procrastinate_events USING btree (job_id);


--
-- Name: procrastinate_jobs_id_lock_idx_v1; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX procrastinate_jobs_id_lock_idx_v1 ON public.procrastinate_jobs USING btree (id, lock) WHERE (status = ANY (ARRAY['todo'::public.procrastinate_job_status, 'doing'::public.procrastinate_job_status]));


--
-- Name: procrastinate_jobs_lock_idx_v1; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX procrastinate_jobs_lock_idx_v1 ON public.procrastinate_jobs USING btree (lock) WHERE (status = 'doing'::public.procrastinate_job_status);


--
-- Name: procrastinate_jobs_priority_idx_v1; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX procrastinate_jobs_priority_idx_v1 ON public.procrastinate_jobs USING btree (priority DESC, id) WHERE (status = 'todo'::public.procrastinate_job_status);


--
-- Name: procrastinate_jobs_queue_name_idx_v1; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX procrastinate_jobs_queue_name_idx_v1 ON public.procrastinate_jobs USING btree (queue_name);


--
-- Name: procrastinate_jobs_queueing_lock_idx_v1; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX procrastinate_jobs_queueing_lock_idx_v1 ON public.procrastinate_jobs USING btree (queueing_lock) WHERE (status = 'todo'::public.procrastinate_job_status);


--
-- Name: procrastinate_periodic_defers_job_id_fkey_v1; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX procrastinate_periodic_defers_job_id_fkey_v1 ON public.procrastinate_periodic_defers USING btree (job_id);


--
-- Name: procrastinate_jobs procrastinate_jobs_notify_queue_job_aborted_v1; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER procrastinate_jobs_notify_queue_job_aborted_v1 AFTER UPDATE OF abort_requested ON public.procrastinate_jobs FOR EACH ROW WHEN (((old.abort_requested = false) AND (new.abort_requested = true) AND (new.status = 'doing'::public.procrastinate_job_status))) EXECUTE FUNCTION public.procrastinate_notify_queue_abort_job_v1();


--
-- Name: procrastinate_jobs procrastinate_jobs_notify_queue_job_inserted_v1; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER procrastinate_jobs_notify_queue_job_inserted_v1 AFTER INSERT ON public.procrastinate_jobs FOR EACH ROW WHEN ((new.status = 'todo'::public.procrastinate_job_status)) EXECUTE FUNCTION public.procrastinate_notify_queue_job_inserted_v1();


--
-- Name: procrastinate_jobs procrastinate_trigger_abort_requested_events_v1; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER procrastinate_trigger_abort_requested_events_v1 AFTER UPDATE OF abort_requested ON public.procrastinate_jobs FOR EACH ROW WHEN ((new.abort_requested = true)) EXECUTE FUNCTION public.procrastinate_trigger_abort_requested_events_procedure_v1();


--
-- Name: procrastinate_jobs procrastinate_trigger_delete_jobs_v1; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER procrastinate_trigger_delete_jobs_v1 BEFORE DELETE ON public.procrastinate_jobs FOR EACH ROW EXECUTE FUNCTION public.procrastinate_unlink_periodic_defers_v1();


--
-- Name: procrastinate_jobs procrastinate_trigger_scheduled_events_v1; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER procrastinate_trigger_scheduled_events_v1 AFTER INSERT OR UPDATE ON public.procrastinate_jobs FOR EACH ROW WHEN (((new.scheduled_at IS NOT NULL) AND (new.status = 'todo'::public.procrastinate_job_status))) EXECUTE FUNCTION public.procrastinate_trigger_function_scheduled_events_v1();


--
-- Name: procrastinate_jobs procrastinate_trigger_status_events_insert_v1; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER procrastinate_trigger_status_events_insert_v1 AFTER INSERT ON public.procrastinate_jobs FOR EACH ROW WHEN ((new.status = 'todo'::public.procrastinate_job_status)) EXECUTE FUNCTION public.procrastinate_trigger_function_status_events_insert_v1();


--
-- Name: procrastinate_jobs procrastinate_trigger_status_events_update_v1; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER procrastinate_trigger_status_events_update_v1 AFTER UPDATE OF status ON public.procrastinate_jobs FOR EACH ROW EXECUTE FUNCTION public.procrastinate_trigger_function_status_events_update_v1();


--
-- Name: harness_messages harness_messages_session_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.harness_messages
    ADD CONSTRAINT harness_messages_session_fkey FOREIGN KEY (session) REFERENCES public.harness_conversations(session) ON DELETE CASCADE;


--
-- Name: harness_parts harness_parts_session_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.harness_parts
    ADD CONSTRAINT harness_parts_session_fkey FOREIGN KEY (session) REFERENCES public.harness_transcripts(session) ON DELETE CASCADE;


--
-- Name: procrastinate_events procrastinate_events_job_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.procrastinate_events
    ADD CONSTRAINT procrastinate_events_job_id_fkey FOREIGN KEY (job_id) REFERENCES public.procrastinate_jobs(id) ON DELETE CASCADE;


--
-- Name: procrastinate_jobs procrastinate_jobs_worker_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.procrastinate_jobs
    ADD CONSTRAINT procrastinate_jobs_worker_id_fkey FOREIGN KEY (worker_id) REFERENCES public.procrastinate_workers(id) ON DELETE SET NULL;


--
-- Name: procrastinate_periodic_defers procrastinate_periodic_defers_job_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.procrastinate_periodic_defers
    ADD CONSTRAINT procrastinate_periodic_defers_job_id_fkey FOREIGN KEY (job_id) REFERENCES public.procrastinate_jobs(id);


--
-- PostgreSQL database dump complete
--


