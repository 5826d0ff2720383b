"""No other user can read a home."""

import os

import pytest


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("mode", [0o755, 0o770, 0o777])
def test_roots_that_exist_are_closed_and_so_is_the_index(home, mode):
    for root in (home.data, home.state):
        root.chmod(mode)
    home.cli("memory", "save", "A private matter.")
    home.cli("memory", "search", "private")
    assert [root.stat().st_mode & 0o777 for root in (home.data, home.state)] == [0o700, 0o700]
    assert [path for path in home.data.rglob("*") if path.is_file() and path.stat().st_mode & 0o077] == []


def test_a_folder_for_everyone_is_not_taken_from_them(home):
    home.data.chmod(0o1777)
    assert "Other users can look into" in home.cli("wiki", "list").stderr
    assert home.data.stat().st_mode & 0o7777 == 0o1777
