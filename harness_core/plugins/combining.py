"""One description of a plugin and of the dependencies or whole packages in its folders."""

from pathlib import PurePosixPath

from harness_core.plugins.grants import union
from harness_core.plugins.plugin import Description


def combined(whole: Description, folder: str, part: Description) -> Description:
    """A plugin with what another, in one of its folders, brings. Python's gets none of its permissions."""
    moved = (item.replace(path=item.path and str(PurePosixPath(folder, item.path))) for item in part.contributions)
    both = whole.replace(
        entries=(*whole.entries, *part.entries),
        import_paths=(*whole.import_paths, *(str(PurePosixPath(folder, path)) for path in part.import_paths)),
        replaces=tuple(sorted({*whole.replaces, *part.replaces})),
        settings=part.settings | whole.settings,
        contributions=(*whole.contributions, *moved),
        guard=whole.guard or part.guard,
        problems=(*whole.problems, *part.problems),
    )
    return _with_extensions(both, whole, folder, part) if part.needs_node else both


def _with_extensions(both: Description, whole: Description, folder: str, part: Description) -> Description:
    """Pi's extensions share one Node process, which needs the permissions of them all."""
    ours, theirs = whole.entry_arguments, part.entry_arguments
    arguments = {
        "extensions": [*ours.get("extensions", ()), *(f"{folder}/{path}" for path in theirs["extensions"])],
        "hooks": None,
        "events": sorted({*ours.get("events", ()), *theirs["events"]}),
        "probes": ours.get("probes", False) or theirs["probes"],
    }
    return both.replace(
        entries=part.entries,
        entry_arguments=arguments,
        import_paths=tuple(dict.fromkeys(both.import_paths)),
        permissions=union(whole.permissions, part.permissions),
        asks_for_hosts=whole.asks_for_hosts or part.asks_for_hosts,
        cautions=tuple(dict.fromkeys((*whole.cautions, *part.cautions))),
    )
