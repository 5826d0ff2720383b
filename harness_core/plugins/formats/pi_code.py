"""What a search of JavaScript plugins' source shows before any of it has run: permissions, settings and limits."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from harness_core.errors import PluginError
from harness_core.plugins.formats.bundle import ADAPTERS, Bundle
from harness_core.plugins.plugin import PI_ENTRY, Description, Permissions, Setting
from harness_core.worker.adapters.pi_extensions import events

SCRIPTS = (".ts", ".js", ".mts", ".mjs", ".cts", ".cjs", ".tsx")

_NOT_LOADED = re.compile(r"(?:^|/)(?:node_modules|tests?|__tests__)/|\.(?:test|spec|d)\.\w+$")
_EVENT = re.compile(r"""\bon\(\s*["'`]([a-z_]+)["'`]""")
_FLAG = re.compile(r"""registerFlag\(\s*["'`]([\w-]{1,64})["'`](?=(.{0,600}?)\btype:\s*["'`](boolean|string))""", re.S)
_VARIABLE = re.compile(r"""process\.env(?:\.|\[["'])(\w+_(?:KEY|TOKEN|URL))\b""")
_STARTS_PI = re.compile(r"""["']--mode["']|\(["']pi["'],""")
_ASKS_MODEL = re.compile(rf"\b(?:complete|completeSimple|streamSimple|modelRegistry\.stream)\b|{_STARTS_PI.pattern}")
_ANSWERED_BY = {"getSystemPrompt(": "agent_start", ".compact(": "session_compact"}
"""Calls that the adapter can answer only if it has the hook for an event."""
_NEEDS_SCREENS = re.compile(r"""\.mode\s*!==?\s*["'`]tui["'`]""")
"""How an extension turns away any face but Pi's terminal. One that does not may have dialogs to fall back on."""
_PROMPTS = re.compile(r"promptPaths\b.*")
_TOOL = "|".join(events.TOOLS)
_BUILT_IN = re.compile(rf"""\bname:\s*["'`]({_TOOL})["'`]|\bcreate((?i:{_TOOL}))Tool(?:Definition)?\(""")
_DRAWS = re.compile(
    r"\b(?:ui\.setTitle|ui\.setTheme|setFooter|setHeader|setEditorComponent|setWorking[A-Z]\w+"
    r"|setHiddenThinkingLabel|addAutocompleteProvider|onTerminalInput|renderCall|renderResult"
    r"|register(?:Shortcut|MarkdownTransformer|ToolRenderer))\b"
)
_UNMATCHED = re.compile(r"\.(navigateTree|switchSession|executeTool|registerMcpServer|createAgentSession)\(")


def with_code(about: Description, bundle: Bundle, extensions: Sequence[str], hooks: str | None) -> Description:
    """Have the adapter load these files. What the search misses is refused when it is tried, with the grant."""
    if not (extensions or hooks):
        return about
    source = "\n".join(_sources(bundle)) if extensions else ""
    named = set(_EVENT.findall(source))
    if "resources_discover" in named:
        _add_resources(bundle, source)
    named |= {event for call, event in _ANSWERED_BY.items() if call in source}
    if _STARTS_PI.search(source):  # one in the background waits for a call, and with this each step of a turn makes one
        named.add("agent_end")
    if re.search(r"\bget(?:Branch|Entries)\(", source) and re.search(r"[.{,]\s*usage\b(?!:)", source):
        named.add("agent_end")  # with this the adapter keeps each reply's usage
    replaces = about.replaces or _replaced(source)
    infers = bool(extensions) and about.permissions == Permissions()
    bundle.cautions += _cautions(about.id, source) if infers else ()
    bundle.problems += _problems(about.id, source, named)
    return about.replace(
        entries=(PI_ENTRY,),
        entry_arguments={
            "extensions": list(extensions),
            "hooks": hooks,
            "events": sorted(named & events.FIRED),
            "probes": "session_start" in named and "registerTool" in source,
        },
        import_paths=(ADAPTERS,),
        permissions=_permissions(source, named) if infers else about.permissions.replace(exec=True),
        asks_for_hosts=infers,
        settings=dict(_settings(source)) | about.settings,
        replaces=replaces,
        guard=bool(replaces or named & events.GUARDS),
    )


def _sources(bundle: Bundle) -> Iterator[str]:
    for path in sorted(bundle.files):
        if path.endswith(SCRIPTS) and not _NOT_LOADED.search(path):
            with suppress(PluginError):
                yield bundle.read(path)


def _add_resources(bundle: Bundle, source: str) -> None:
    """Skills and prompts are listed without running code, so these stand in for what its handler would name."""
    bundle.add_skills(bundle.skills_in("."))
    names = {name for line in _PROMPTS.findall(source) for name in re.findall(r"""["'`]([\w.-]+)["'`]""", line)}
    for path in sorted(bundle.files):
        if path.endswith(".md") and names.intersection(path.split("/")):
            bundle.add_markdown("prompt", path)


def _permissions(source: str, named: set[str]) -> Permissions:
    return Permissions(
        workspace="write",
        exec=True,
        model=bool(_ASKS_MODEL.search(source)),
        conversation="write" if named & events.REWRITING or "registerVirtualModel" in source else "read",
        session=True,
    )


def _replaced(source: str) -> tuple[str, ...]:
    found = _BUILT_IN.findall(source) if "registerTool" in source else ()
    return tuple(sorted({(name or made).lower() for name, made in found}))


def _settings(source: str) -> Iterator[tuple[str, Setting]]:
    """Pi's `--name` is a setting here, and so is what Pi would have known of the person."""
    for name, _, kind in _FLAG.findall(source):
        yield name, Setting(kind, description=f"Pi's flag --{name}")
    if "ui.custom" in source:
        is_on = bool(_NEEDS_SCREENS.search(source))
        yield "screens", Setting("boolean", is_on, "Show its own screens as text, to be driven a key at a time")
    if "isProjectTrusted" in source:
        yield "trusted_folders", Setting("list", description="The folders whose own files it may heed")
    if "registerFlag" in source:
        yield "flags", Setting("list", description="Any other flags, each NAME or NAME=VALUE")


def _cautions(id: str, source: str) -> Iterator[str]:
    yield "Pi's extensions declare no permissions, so these come from a search of the source. Each host asks first."
    if names := sorted(set(_VARIABLE.findall(source)))[:20]:
        yield f"It looks for {', '.join(names)}, and sees one only after: harness plugins grant {id} env=NAME"


def _problems(id: str, source: str, named: set[str]) -> Iterator[str]:
    if draws := sorted(set(_DRAWS.findall(source))):
        yield f"These only draw in Pi's terminal, and do nothing here: {', '.join(draws)}."
    if unmatched := sorted({*_UNMATCHED.findall(source), *named & events.NEVER}):
        yield f"These events and calls of Pi's have no counterpart here: {', '.join(unmatched)}."
    if "ui.custom" in source and not _NEEDS_SCREENS.search(source):
        yield f"Its own screens (ui.custom) are shown only after: harness plugins configure {id} screens=true"
    if "isProjectTrusted" in source:
        yield f"It heeds a folder's own files only after: harness plugins configure {id} trusted_folders=PATH"
