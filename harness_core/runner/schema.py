"""Opening the database: reaching it, checking its version, and bringing that up to date.

No error repeats the address, which may hold a password.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from harness_core.errors import StorageError, UsageError
from hookspecs.frozen import Frozen

# Without these, a server that vanishes without closing its connections is waited for until the system gives up.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    "fallback_application_name": "harness",
    "client_encoding": "UTF8",
}


def conninfo(url: str) -> str:
    try:
        if url.strip():
            return make_conninfo(**_DEFAULTS | conninfo_to_dict(url.strip()))  # type: ignore[arg-type]
    except psycopg.Error, ValueError:
        pass
    raise UsageError("The database's address cannot be read.", "Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME")


@contextmanager
def connected(url: str, wait: float = 0) -> Iterator[psycopg.Connection]:
    """One transaction. A server that is not up is waited for, and one that says no is not."""
    address, deadline = conninfo(url), time.monotonic() + wait
    while time.monotonic() < deadline and pq.PGconn.ping(address.encode()) in (pq.Ping.REJECT, pq.Ping.NO_RESPONSE):
        time.sleep(0.2)
    try:
        with psycopg.connect(address) as connection:
            yield connection
    except psycopg.Error as error:
        raise failure(error) from error


def failure(error: psycopg.Error) -> StorageError:
    reason = error.diag.message_primary or str(error).partition("\n")[0]
    return StorageError(f"Cannot use the database: {reason.rstrip('.')}.")


VERSION = 6
"""`migrations/N.sql` leads to version N."""
_QUEUE_STEPS = {5: ("03.11.*", "03.12.*")}
"""Those of Procrastinate's own migrations that lead to a version. A new database has them already."""

_MIGRATE = "Run: harness runner migrate --database URL"


class Migrated(Frozen, frozen=True):
    """The database's version before a migration, and now."""

    before: int
    version: int


def migrate(url: str) -> Migrated:
    """Make or upgrade the tables, wholly or not at all. Any number of processes may call this at once."""
    with connected(url) as connection:
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('harness.schema'), 0)")
        if (before := _version(connection)) == 0:
            _create_queue(connection)
        for version in range(before + 1, VERSION + 1):
            if before and version in _QUEUE_STEPS:
                _upgrade_queue(connection, _QUEUE_STEPS[version])
            connection.execute((Path(__file__).with_name("migrations") / f"{version:04}.sql").read_bytes())
            connection.execute("INSERT INTO harness_schema VALUES (%s)", [version])
    return Migrated(before, VERSION)


def check(connection: psycopg.Connection) -> None:
    if (version := _version(connection)) == 0:
        raise StorageError("The database has no tables for runners yet.", _MIGRATE)
    if version < VERSION:
        raise StorageError(f"The database is at version {version}, and this harness needs {VERSION}.", _MIGRATE)


def _version(connection: psycopg.Connection) -> int:
    if not _has(connection, "harness_schema"):
        return 0
    [(version,)] = connection.execute("SELECT max(version) FROM harness_schema")
    if version > VERSION:
        raise StorageError(
            f"The database is at version {version}, and this harness reads version {VERSION}.", "Upgrade the harness."
        )
    return int(version)


def _create_queue(connection: psycopg.Connection) -> None:
    from procrastinate.schema import SchemaManager

    if _has(connection, "procrastinate_jobs"):
        raise StorageError(
            "Another application keeps a Procrastinate queue in this database, and its workers would take the turns.",
            "Give the runners a database of their own.",
        )
    connection.execute(SchemaManager.get_schema())


def _upgrade_queue(connection: psycopg.Connection, patterns: tuple[str, ...]) -> None:
    from procrastinate.schema import SchemaManager

    for step in (path for each in patterns for path in sorted(Path(SchemaManager.get_migrations_path()).glob(each))):
        connection.execute(step.read_bytes().replace(b" CONCURRENTLY", b""))  # which no transaction may hold


def _has(connection: psycopg.Connection, table: str) -> bool:
    return connection.execute("SELECT to_regclass(%s) IS NOT NULL", [table]).fetchone() == (True,)
