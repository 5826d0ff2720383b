"""`plugins check`."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from harness_core.errors import HarnessError, PluginError
from harness_core.plugins.authoring.source import packages_of, source_faults
from harness_core.plugins.authoring.wheel import Project, Remedy
from harness_core.plugins.formats import describe
from harness_core.plugins.plugin import Description, fallback_id
from harness_core.plugins.reading import tree
from harness_core.plugins.reading.manifest import MANIFEST
from harness_core.storage import frontmatter
from hookspecs.frozen import Frozen


class Findings(Frozen, frozen=True):
    """`problems` must be mended. `notes` say what could not be checked."""

    id: str
    ok: bool
    problems: list[str]
    notes: list[str]


def check(folder: Path, taken_ids: Collection[str], events: Collection[str] = ()) -> Findings:
    try:
        files = tree.select(folder).files
        description = describe(folder, set(files))
    except (OSError, PluginError) as error:
        return Findings(fallback_id(folder.name), False, [str(error)], [])
    problems, notes = [*description.problems, *_text_faults(folder, description)], []
    if description.id in taken_ids:
        problems.append(f"The harness has a plugin named {description.id}, so this one could not be installed.")
    if packages := packages_of(description, files):
        problems += [*_metadata_faults(description), *source_faults(folder, description, files, events)]
    for package, paths in packages.items():
        project = Project(folder, package)
        if (remedy := project.remedy()) is None:
            notes.append(f"What {project.backend} puts in its wheel is not known. Build it, and look for {MANIFEST}.")
            continue
        try:
            problems += _wheel_faults(remedy, package, paths, description, files)
        except (TypeError, AttributeError, ValueError, NotImplementedError) as error:
            problems.append(f"The settings for {project.backend} are malformed: {error}.")
    return Findings(description.id, not problems, list(dict.fromkeys(problems)), notes)


def _text_faults(folder: Path, description: Description) -> Iterator[str]:
    for item in description.contributions:
        if item.kind in ("skill", "agent", "prompt", "rule") and item.path:
            try:
                page = frontmatter.read(folder / item.path)
            except HarnessError as error:
                yield error.message
                continue
            if page.problem:
                yield f"{item.path} is used without its settings: {page.problem}."
            elif item.kind in ("skill", "agent") and not page.text("description"):
                yield f"{item.path} has no description, which tells the model when to use it."


def _metadata_faults(description: Description) -> Iterator[str]:
    try:
        Version(description.version or "0")
    except InvalidVersion:
        yield f"The version {description.version!r} is not one that a wheel can have."
    for line in description.dependencies:
        try:
            if Requirement(line).url:
                yield f"The dependency {line!r} is an address. Plugins get their dependencies from an index."
        except InvalidRequirement:
            yield f"The dependency {line!r} is malformed."


def _wheel_faults(
    remedy: Remedy, package: str, paths: list[str], description: Description, files: Collection[str]
) -> list[str]:
    beside = [str(Path(package).with_name(MANIFEST)), *(item.path for item in description.contributions)]
    skills = tuple(f"{Path(item.path or '').parent}/" for item in description.contributions if item.kind == "skill")
    missing = defaultdict(list)
    if paths == [f"{package}.py"] and (loose := [path for path in beside if path and path in files]):
        missing[f"make {package}.py a package, and move them into it"] = loose
    for path in paths:
        is_needed = path.endswith((".py", MANIFEST)) or path in beside or path.startswith(skills)
        if is_needed and (how := remedy(path)):
            missing[how].append(path)
    return [f"Its wheel would not hold {', '.join(lost[:10])}: {how}." for how, lost in missing.items()]
