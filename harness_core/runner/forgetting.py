"""Forgetting a session in the database, and telling the runners, whose own roots hold its runs."""

from harness_core.errors import Conflict
from harness_core.runner.database import Database
from harness_core.storage.names import file_name

CHANNEL = "harness_forgotten"
"""Its payload is the session's id."""


def forget(database: Database, session_id: str) -> None:
    """Delete a session's conversation, transcript, files and turns."""
    claim = database.claims.get(session_id)
    if database.write(claim, "harness_forget", session_id, file_name(session_id)) != [(True,)]:
        raise Conflict(f"The session {session_id} has a turn that has not ended.", "Cancel it first.")
    database.read("SELECT pg_notify(%s, %s)", CHANNEL, session_id)
