import os

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from fleet import Fleet, Obedient
from harness_core.runner import Client, migrate
from harness_core.storage.names import new_id
from harness_core.testing.postgres import Postgres, programs


@pytest.fixture(scope="session")
def postgres():
    if programs() is None and os.environ.get("CI") != "true":
        pytest.skip("the runners' tests need PostgreSQL: source .ci/setup.d/80-postgres.sh")
    with Postgres(fsync="off") as server:  # only the server is ever crashed, never the machine
        yield server


@pytest.fixture(scope="session")
def template(postgres):
    migrate(address := postgres.new_database())
    return address


@pytest.fixture
def url(template):
    """A copy, which is dropped at once: a hundred that have reached the disk take many seconds to delete."""
    name, copy = conninfo_to_dict(template)["dbname"], f"d{new_id()}"

    def administer(statement):
        with psycopg.connect(template, dbname="postgres", autocommit=True) as connection:
            connection.execute(statement)

    administer(f'CREATE DATABASE "{copy}" TEMPLATE "{name}" STRATEGY FILE_COPY')
    yield template.replace(name, copy)
    administer(f'DROP DATABASE "{copy}" (FORCE)')


@pytest.fixture
def fleet(url, home, monkeypatch):
    Obedient(home.server)
    monkeypatch.setenv("HARNESS_DATABASE", url)
    with Fleet(home, url) as made:
        yield made


@pytest.fixture(scope="module")
def shared_client(postgres):
    migrate(address := postgres.new_database())
    with Client(address) as client:
        yield client
