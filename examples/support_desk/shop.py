"""The shop's own data, in SQLite. Run this file to make some, and to get the tokens to log in with."""

import secrets
import sqlite3
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

_TABLES = """
CREATE TABLE IF NOT EXISTS users (id TEXT PRIMARY KEY, token TEXT UNIQUE, is_staff INTEGER);
CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, user_id TEXT, item TEXT, cents INTEGER);
CREATE TABLE IF NOT EXISTS refunds (number INTEGER PRIMARY KEY REFERENCES orders);
INSERT OR IGNORE INTO orders VALUES (7, 'alice', 'Teapot', 2400), (8, 'bob', 'Kettle', 3900);
"""


class User(BaseModel):
    id: str
    is_staff: bool


class Order(BaseModel):
    number: int
    item: str
    cents: int
    is_refunded: bool


class Shop:
    def __init__(self, path: Path = Path("shop.db")) -> None:
        self._path = path

    def fill(self) -> dict[str, str]:
        """Make two customers and one of the staff. The result has their tokens."""
        with closing(sqlite3.connect(self._path)) as database:
            database.executescript(_TABLES)
        for id in ("alice", "bob", "staff"):
            self._run("INSERT OR IGNORE INTO users VALUES (?, ?, ?)", id, secrets.token_hex(16), id == "staff")
        return {row["id"]: row["token"] for row in self._run("SELECT id, token FROM users")}

    def user(self, token: str) -> User | None:
        rows = self._run("SELECT id, is_staff FROM users WHERE token = ?", token)
        return User(**rows[0]) if rows else None

    def order(self, user_id: str | None, number: int) -> Order | None:
        query = "SELECT *, number IN refunds AS is_refunded FROM orders WHERE user_id = ? AND number = ?"
        rows = self._run(query, user_id, number)
        return Order(**rows[0]) if rows else None

    def refund(self, number: int) -> bool:
        """False if it was paid before. The order's number is the key that makes a payment safe to repeat."""
        return bool(self._run("INSERT OR IGNORE INTO refunds VALUES (?) RETURNING number", number))

    def _run(self, query: str, *values: object) -> list[sqlite3.Row]:
        with closing(sqlite3.connect(self._path, autocommit=True)) as database:
            database.row_factory = sqlite3.Row
            return database.execute(query, values).fetchall()


if __name__ == "__main__":
    for id, token in Shop().fill().items():
        print(f"{id.upper()}={token}")
