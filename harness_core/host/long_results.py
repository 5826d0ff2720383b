"""Results too long for the model, kept whole in their run's folder."""

from pathlib import Path

from harness_core.host.call_context import CallContext
from harness_core.storage.files import write_atomic
from harness_core.storage.names import file_name, new_id
from harness_core.storage.roots import Roots


def folder_for(roots: Roots, context: CallContext) -> Path:
    return roots.runs / f"{context.run_id}/outputs"


def shorten(text: str, limit: int, roots: Roots, context: CallContext) -> str:
    if len(text) <= limit:
        return text
    path = folder_for(roots, context) / f"{_owner(context)}.{new_id()}.txt"
    write_atomic(path, text.encode(), durable=False)
    tail = limit // 2
    where = "" if context.bare else f" The whole text is in {path} "
    note = f"[{len(text) - limit} of {len(text)} characters are left out here.{where}]"
    return f"{text[: limit - tail]}\n{note}\n{text[len(text) - tail :]}"


def is_kept_output(real: str, roots: Roots, context: CallContext) -> bool:
    """Whether a resolved path is an output that was kept for this session, in any of its runs."""
    if "/outputs/" not in real or len(parents := (path := Path(real)).parents) < 3:
        return False
    return parents[2] == roots.runs and parents[0].name == "outputs" and path.name.startswith(f"{_owner(context)}.")


def _owner(context: CallContext) -> str:
    return file_name(context.session_id or "")
