"""What a docstring says of a function's parameters, in Google's, NumPy's or Sphinx's style."""

import re
from collections.abc import Collection
from inspect import cleandoc

_INDENTED = r"(?:\n*[ \t]+\S.*\n)*"
_STYLES = (
    # A word that only this style has, a block of entries, and one entry.
    (
        ":\n",
        rf"^(?:Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments):[ \t]*\n({_INDENTED})",
        rf"^(\*{{0,2}}\w+) *(?:\(.*?\))? *:(.*\n{_INDENTED})",
    ),
    (
        "---",
        rf"^Parameters\n---+\n((?:\n*[\w*, ]+(?::.+)?\n(?=[ \t]){_INDENTED})+)",
        rf"^([\w*, ]+?) *(?::.*)?\n({_INDENTED})",
    ),
    (
        ":param ",
        rf"^((?:\n*:(?:param|type) .*\n{_INDENTED})+)",
        rf"^:param (?:[^:\n]* )?(\w+):(.*\n{_INDENTED})",
    ),
)


def split(docstring: str, names: Collection[str]) -> tuple[str, dict[str, str]]:
    """The rest of a docstring, and its text for each parameter. A block that speaks of others than `names` stays."""
    text = f"{docstring}\n"
    found: dict[str, str] = {}
    for word, block_pattern, entry_pattern in _STYLES:
        for block in re.finditer(block_pattern, text, re.MULTILINE) if word in text else ():
            entries = {
                name.strip(): " ".join(said.split())
                for listed, said in re.findall(entry_pattern, cleandoc(f"\n{block[1]}") + "\n", re.MULTILINE)
                for name in listed.split(",")
            }
            found |= entries
            if entries and all(name in names for name in entries):
                before, _, after = text.partition(block[0])
                text = f"{before.rstrip()}\n\n{after.lstrip('\n')}"
    return text.strip(), found
