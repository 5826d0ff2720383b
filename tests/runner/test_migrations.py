"""A database of an earlier version, with the queue as Procrastinate 3.10 made it."""

from pathlib import Path

import psycopg
import pytest
from procrastinate.schema import SchemaManager

from fleet import Fleet, Obedient
from harness_core.errors import StorageError
from harness_core.runner import Client, migrate, schema

SHAPE = """
SELECT pg_get_functiondef(oid) FROM pg_proc WHERE proname LIKE 'harness%'
UNION SELECT oid::regprocedure::text FROM pg_proc WHERE proname LIKE 'procrastinate%'
UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
UNION SELECT concat_ws(' ', table_name, column_name, data_type) FROM information_schema.columns
    WHERE table_schema = 'public'
"""


def database_at(postgres, version):
    queue = sorted(Path(SchemaManager.get_migrations_path()).glob("*.sql"))
    ours = sorted(Path(schema.__file__).with_name("migrations").glob("*.sql"))
    with psycopg.connect(url := postgres.new_database(), autocommit=True) as connection:
        for step in (*(step for step in queue if step.name < "03.11" or version >= 5), *ours[:version]):
            connection.execute(step.read_bytes())
        connection.execute("INSERT INTO harness_schema SELECT generate_series(1, %s::integer)", [version])
    return url


def shape_of(url):
    with psycopg.connect(url) as connection:
        return set(connection.execute(SHAPE))


@pytest.mark.parametrize("version", range(1, schema.VERSION))
def test_queued_turns_outlast_the_migration_and_it_gives_what_a_new_database_has(postgres, url, home, version):
    with psycopg.connect(old := database_at(postgres, version)) as connection:
        for id in ("one", "two"):
            connection.execute("SELECT harness_submit(%s, 's', 's', NULL, '', %s)", [id, b'{"prompt": "hello"}'])
    with pytest.raises(StorageError, match="migrate"):
        Client(old)
    assert migrate(old).before == version
    assert shape_of(old) == shape_of(url)
    Obedient(home.server)
    with Fleet(home, old) as fleet:
        fleet.thread()
        assert fleet.run("again", session_id="s").answer == "Heard: again"
        assert [turn.answer for turn in fleet.client.turns("s")[1:]] == ["Heard: hello"] * 2
