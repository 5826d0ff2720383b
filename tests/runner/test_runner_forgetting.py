"""A forgotten session is in no table, and in no file of a runner's roots."""

import pytest

from support import eventually


def rows_with(fleet, word):
    tables = [name for (name,) in fleet.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]
    return [table for table in tables if word in repr(fleet.sql(f"SELECT * FROM {table}"))]


def files_with(runner, word):
    try:
        paths = [path for root in runner.harness.roots for path in root.rglob("*") if path.is_file()]
        return [path for path in paths if word.encode() in path.read_bytes()]
    except FileNotFoundError as error:
        return [error.filename]


@pytest.mark.parametrize("by", ["client", "runner", "another runner"])
def test_forgetting_reaches_the_database_and_every_runner(fleet, by):
    runner = fleet.thread()
    fleet.run("zanzibar", session_id="s")
    fleet.run("aardvark", session_id="other")
    assert runner.harness.history.search("zanzibar") and rows_with(fleet, "zanzibar")
    forgetter = fleet.client if by == "client" else (runner if by == "runner" else fleet.thread()).harness.sessions
    forgetter.forget("s")
    assert rows_with(fleet, "zanzibar") == []
    eventually(lambda: not files_with(runner, "zanzibar"))
    assert rows_with(fleet, "aardvark") and files_with(runner, "aardvark")


def test_a_session_that_starts_again_at_once_keeps_its_new_run(fleet):
    runner = fleet.thread()
    fleet.run("zanzibar", session_id="s")
    fleet.client.forget("s")
    turn = fleet.run("afresh", session_id="s")
    eventually(lambda: not files_with(runner, "zanzibar"))
    assert (turn.status, [run.id for run in runner.harness.history.list()]) == ("done", [turn.run_id])
