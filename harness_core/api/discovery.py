"""Finding features, method groups, commands and checks by their place, so that adding one edits no list."""

import os
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path

from harness_core.storage.names import modules_in

_ROOT = Path(__file__).parents[1]


@cache
def _features() -> Mapping[str, list[str]]:
    """The files of each feature, but for one whose `needs.txt` names a feature that has been deleted."""
    names = [name for name in modules_in(_ROOT / "features") if os.path.isdir(f"{_ROOT}/features/{name}")]
    files = {name: os.listdir(f"{_ROOT}/features/{name}") for name in names}

    def is_whole(name: str) -> bool:
        if "needs.txt" not in files.get(name, ()):
            return "__init__.py" in files.get(name, ())
        with open(f"{_ROOT}/features/{name}/needs.txt", "rb", 0) as needs:
            return all(map(is_whole, needs.read().decode().split()))

    return {name: files[name] for name in names if is_whole(name)}


@cache
def in_features(module: str) -> Mapping[str, str]:
    """The full name of the module of that name in each feature that has one, by the feature's name."""
    features = (name for name, files in _features().items() if f"{module}.py" in files)
    return {name: f"harness_core.features.{name}.{module}" for name in features}


def feature_classes(module: str) -> list[type]:
    """Each feature's class in the module of that name, such as `WikiHooks` in `hooks`."""
    return [feature_class(name, module) for name in in_features(module)]


def feature_class(feature: str, module: str) -> type:
    return _class(in_features(module)[feature], feature, module.title())


def feature_plugins() -> list[Path]:
    """The folders of the features that have public hooks too, and so are listed among the plugins."""
    return [_ROOT / "features" / name for name in in_features("hooks") if "harness.toml" in _features()[name]]


@cache
def groups() -> Mapping[str, str]:
    """The module of each group of methods, by the group's name."""
    own = {name: f"harness_core.api.methods.{name}" for name in modules_in(_ROOT / "api/methods")}
    return {**own, **in_features("methods")}


@cache
def group_class(group: str) -> type:
    """Such as `WikiMethods`."""
    return _class(groups()[group], group, "Methods")


def additions(group: str) -> list[type]:
    """The classes whose methods features add to a group, as `forks/sessions_methods.py` does with `ForksMethods`."""
    return [_class(module, name, "Methods") for name, module in in_features(f"{group}_methods").items()]


def class_with(group: str, name: str) -> type:
    """The class that has one of a group's methods. Features are imported only if the group's own lacks it."""
    if name in dir(own := group_class(group)):
        return own
    for kind in () if name.startswith("_") else additions(group):
        if name in vars(kind):
            return kind
    raise AttributeError(f"{own.__name__!r} object has no attribute {name!r}")


def _class(module: str, name: str, suffix: str) -> type:
    found: type = getattr(import_module(module), name.title().replace("_", "") + suffix)
    return found
