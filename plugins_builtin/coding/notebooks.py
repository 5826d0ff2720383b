"""Jupyter notebooks, which the model reads and edits as cells."""

import json
import re
from typing import Any

import msgspec

from hookspecs.diffs import lines_of
from plugins_builtin.coding.output import rendered

_OUTPUT_SHOWN = 2000
"""Characters of one output."""
_INLINE_DATA = re.compile(r"(;base64,)[\w+/=]{200,}")

_Lines = str | list[str]


class _Output(msgspec.Struct):
    text: _Lines = ""
    data: dict[str, Any] = {}
    ename: str = ""
    evalue: str = ""
    traceback: list[str] = []


class _Cell(msgspec.Struct):
    cell_type: str
    source: _Lines
    outputs: list[_Output] = []
    attachments: dict[str, Any] | None = None


class Notebook:
    """A notebook's cells. Raises `ValueError` for a text that is not one."""

    def __init__(self, text: str) -> None:
        self._text = text
        try:
            self._json = json.loads(text)  # unlike msgspec, it reads and writes the NaN that plots hold
            self._cells = msgspec.convert(self._json["cells"], list[_Cell])
        except (LookupError, TypeError, RecursionError, msgspec.ValidationError) as error:
            raise ValueError("not a notebook") from error
        self.sources = [_joined(cell.source) for cell in self._cells]

    def shown(self) -> str:
        """Each cell with its outputs as text. Pictures and other rich outputs are only named."""
        pieces = []
        for number, (cell, source) in enumerate(zip(self._cells, self.sources, strict=True), 1):
            pieces += [f"[Cell {number}, {cell.cell_type}]", source]
            pieces += [f"[Attachment {name} is not shown]" for name in cell.attachments or ()]
            for output in cell.outputs:
                pieces += [f"[Output of cell {number}]", _shown_output(output)]
        text = "".join(piece.removesuffix("\n") + "\n" for piece in pieces) or "[The notebook has no cells]"
        return _INLINE_DATA.sub(r"\1[not shown]", text)

    def with_sources(self, sources: list[str]) -> str:
        """The notebook's text with these in its cells, laid out as it was."""
        for cell, old, new in zip(self._json["cells"], self.sources, sources, strict=True):
            if new != old:
                cell["source"] = new if isinstance(cell["source"], str) else lines_of(new)
        indent = re.match(r"\s*\{\n([ \t]*)", self._text)
        is_escaped = self._text.isascii() and "\\u00" in self._text.replace("\\u001b", "")
        text = json.dumps(self._json, indent=indent[1] if indent else None, ensure_ascii=is_escaped)
        return text + "\n" * self._text.endswith("\n")


def _shown_output(output: _Output) -> str:
    error = "\n".join(output.traceback) or (output.ename and f"{output.ename}: {output.evalue}")
    text = rendered(_joined(output.text) or _joined(output.data.get("text/plain", "")) or error)
    if (excess := len(text) - _OUTPUT_SHOWN) > 0:
        half = _OUTPUT_SHOWN // 2
        text = f"{text[:half]}\n[{excess:,} characters are not shown]\n{text[-half:]}"
    if others := [kind for kind in output.data if kind != "text/plain"]:
        text = f"{text.rstrip()}\n[Not shown: {', '.join(others)}]".lstrip("\n")
    return text


def _joined(lines: object) -> str:
    return "".join(map(str, lines)) if isinstance(lines, list) else str(lines)
