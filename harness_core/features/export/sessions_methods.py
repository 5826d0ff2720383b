"""`sessions.export`."""

import re
from typing import Literal

from harness_core.agent.catalog import SessionCatalog
from harness_core.api.table import method
from harness_core.errors import UsageError
from harness_core.ports.transcripts import TranscriptStore
from hookspecs.frozen import Frozen

Format = Literal["markdown", "html"]


class Exported(Frozen, frozen=True):
    """`name` is one that the file could have."""

    name: str
    text: str


class ExportMethods:
    """What exporting adds to `harness.sessions`."""

    def __init__(self, catalog: SessionCatalog, transcripts: TranscriptStore) -> None:
        self._catalog = catalog
        self._transcripts = transcripts

    @method
    def export(self, session_id: str, format: Format = "markdown", *, user_id: str | None = None) -> Exported:
        """A session's transcript, with its calls and results, as Markdown or as one HTML file that loads nothing."""
        from harness_core.features.export import documents  # other commands of `sessions` need no Markdown parser

        self._catalog.check_user(session_id, user_id)
        if format not in ("markdown", "html"):
            raise UsageError("The format is markdown or html.")
        session, parts = self._catalog.stored(session_id), self._transcripts.get_parts(session_id)
        name = "-".join(re.findall(r"[^\W_]+", session.title.lower()))[:50].rstrip("-") or "session"
        if format == "html":
            return Exported(f"{name}.html", documents.as_html(session, parts))
        return Exported(f"{name}.md", documents.as_markdown(session, parts))
