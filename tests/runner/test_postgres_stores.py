from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness_core.errors import StorageError, UsageError
from harness_core.ports.conversations import Checkpoint
from harness_core.ports.transcripts import PartUpdate
from harness_core.runner import Client, Database, PostgresConversationStore, PostgresTranscriptStore, migrate
from harness_core.runner.database import Claim, Lost
from harness_core.testing.contracts import ConversationStoreContract, TranscriptStoreContract
from hookspecs import UserMessage


@pytest.fixture(scope="module")
def database(postgres):
    migrate(url := postgres.new_database())
    with Database(url) as opened:
        yield opened


class TestPostgresConversations(ConversationStoreContract):
    @pytest.fixture
    def store(self, database):
        return PostgresConversationStore(database)


class TestPostgresTranscripts(TranscriptStoreContract):
    @pytest.fixture
    def store(self, database):
        return PostgresTranscriptStore(database)


def test_a_write_whose_reply_was_lost_happens_once(database, monkeypatch):
    once, replies = database._once, iter(range(1000))

    def losing_every_other_reply(query, values):
        rows = once(query, values)
        if next(replies) % 2 == 0:
            raise psycopg.OperationalError("the connection is lost")
        return rows

    monkeypatch.setattr(database, "_once", losing_every_other_reply)
    conversations, transcripts = PostgresConversationStore(database), PostgresTranscriptStore(database)
    conversations.append("lossy", [UserMessage("old")])
    conversations.replace("lossy", [UserMessage("summary")])
    conversations.append("lossy", [UserMessage("new")])
    transcripts.upsert_parts("lossy", [PartUpdate("a", content="text")])
    assert [stored.message.text for stored in conversations.get("lossy")] == ["summary", "new"]
    assert [(part.seq, part.rev) for part in transcripts.get_parts("lossy")] == [(1, 1)]


@pytest.mark.parametrize("taken_by", ["nobody yet", "another"])
def test_no_write_passes_once_the_job_has_gone_back(fleet, taken_by):
    fleet.client.submit("go", session_id="s")
    fetch = "SELECT id FROM procrastinate_fetch_job_v2(NULL, NULL)"
    [(job,)] = fleet.sql(fetch)
    with Database(fleet.url) as database:
        conversations, transcripts = PostgresConversationStore(database), PostgresTranscriptStore(database)
        database.claims["s"] = Claim(job, 0)
        conversations.append("s", [UserMessage("held")])
        transcripts.upsert_parts("s", [PartUpdate("held")])
        assert fleet.sql("SELECT harness_requeue(%s, 0), harness_requeue(%s, 0)", job, job) == [(True, False)]
        if taken_by == "another":
            assert fleet.sql(fetch) == [(job,)]
        for write in (
            lambda: conversations.append("s", [UserMessage("late")]),
            lambda: conversations.replace("s", []),
            lambda: conversations.forget("s"),
            lambda: conversations.set_checkpoint("s", Checkpoint("late", "openai", None, "")),
            lambda: transcripts.upsert_parts("s", [PartUpdate("late")]),
            lambda: transcripts.delete_parts("s"),
            lambda: database.write(database.claims["s"], "harness_end", job, b"{}"),
        ):
            database.claims["s"] = Claim(job, 0)
            with pytest.raises(Lost):
                write()
        assert (conversations.get_checkpoint("s"), fleet.messages("s")) == (None, [UserMessage("held")])
        assert [part.id for part in transcripts.get_parts("s")] == ["held"]


def test_migrating_from_many_places_at_once_happens_once(postgres):
    url = postgres.new_database()
    with pytest.raises(StorageError, match="harness runner migrate"):
        Client(url)
    with ThreadPoolExecutor(3) as pool:
        assert sorted(done.before for done in pool.map(migrate, [url] * 3)) == [0, 6, 6]


def test_a_newer_database_is_left_alone(fleet):
    fleet.sql("INSERT INTO harness_schema VALUES (99)")
    for use in (migrate, Client):
        with pytest.raises(StorageError, match="Upgrade the harness"):
            use(fleet.url)


def test_the_queue_of_another_application_is_left_alone(postgres):
    with psycopg.connect(url := postgres.new_database()) as connection:
        connection.execute("CREATE TABLE procrastinate_jobs ()")
    with pytest.raises(StorageError, match="a database of their own"):
        migrate(url)


def test_an_error_never_repeats_the_password(tmp_path):
    for url in (f"postgresql://me:hunter2@/db?host={tmp_path}", "me:hunter2@somewhere", "postgresql://me:hunter2%@/"):
        with pytest.raises((StorageError, UsageError)) as raised:
            Client(url)
        assert "hunter2" not in str(raised.value)


def test_a_client_waits_for_the_database_and_then_gives_up(postgres, url):
    with Client(url, patience=0.1) as hasty, Client(url) as patient, ThreadPoolExecutor() as pool:
        postgres.stop()
        try:
            submitted = pool.submit(patient.submit, "go")
            with pytest.raises(StorageError, match="has not answered"):
                hasty.fleet()
        finally:
            postgres.start()
        assert submitted.result().status == "queued"
        assert patient.fleet().queued == 1
