"""A function's parameters as a JSON Schema, and JSON as its arguments."""

import inspect
import typing
from annotationlib import Format
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from functools import cached_property, partial, reduce
from operator import or_
from pathlib import Path
from types import GenericAlias, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal

import msgspec


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """An annotation may name what is imported only under `TYPE_CHECKING`, so such a name is left unresolved."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


class Signature:
    """`hidden` parameters are supplied by the program, so they are not in the schema and JSON cannot set them."""

    def __init__(
        self, function: Callable[..., Any], hidden: Collection[str] = (), rename: Literal["camel"] | None = None
    ) -> None:
        self._function = function
        self._rename = rename
        parameters = parameters_of(function)
        self.hidden = frozenset(name for name in hidden if name in parameters)
        self._is_open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        self._never = hidden
        self.parameters = {
            name: parameter
            for name, parameter in parameters.items()
            if name not in hidden and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }

    def schema(self) -> dict[str, Any]:
        schema = msgspec.json.schema(self._struct, schema_hook=_path_schema)
        definitions = schema["$defs"]
        top: dict[str, Any] = definitions.pop(schema["$ref"].rpartition("/")[2])
        del top["title"]
        return top | {"$defs": definitions} if definitions else top

    def bind(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments for these JSON values, or `msgspec.ValidationError`."""
        bound = msgspec.structs.asdict(msgspec.convert(args, self._struct, dec_hook=_path))
        return {name: args[name] for name in args if name not in self._never} | bound if self._is_open else bound

    @cached_property
    def _struct(self) -> type[msgspec.Struct]:
        types = self._types()
        fields = [_field(parameter, types.get(name)) for name, parameter in self.parameters.items()]
        return msgspec.defstruct(
            "Arguments", fields, kw_only=True, forbid_unknown_fields=not self._is_open, rename=self._rename
        )

    def _types(self) -> dict[str, Any]:
        """Linters move the import of a name that only annotations use under `TYPE_CHECKING`, so we supply the usual."""
        annotations = {name: p.annotation for name, p in self.parameters.items() if p.annotation is not p.empty}
        function = inspect.unwrap(self._function.func if isinstance(self._function, partial) else self._function)
        own = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
        try:
            carrier, names = SimpleNamespace(__annotations__=annotations), ChainMap(own, {"Path": Path}, vars(typing))
            return typing.get_type_hints(carrier, own, names, include_extras=True)
        except NameError as error:
            raise NameError(
                f"{error}. A parameter's type must be defined or imported at the top of its module"
            ) from error


def _field(parameter: inspect.Parameter, kind: Any) -> Any:
    default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
    if _is_text_or_path(kind):
        kind = _without_path(kind)
    elif typing.get_origin(kind) is Sequence and any(map(_is_text_or_path, items := typing.get_args(kind))):
        kind = GenericAlias(Sequence, _without_path(items[0]))
    elif kind is None:
        kind = Any if default is msgspec.NODEFAULT or default is None else type(default)
    elif typing.get_origin(kind) is Annotated:
        base, *notes = typing.get_args(kind)
        kind = Annotated[base, *(msgspec.Meta(description=note) if isinstance(note, str) else note for note in notes)]
    if default is None and kind in (
        str,
        int,
        float,
        bool,
    ):  # `name: str = None`, whose schema offers null as the default
        kind |= None
    if isinstance(default, list | dict | set):
        default = msgspec.field(default_factory=partial(copy, default))
    return parameter.name, kind, default


def _is_text_or_path(kind: Any) -> bool:
    return typing.get_origin(kind) in (UnionType, typing.Union) and all(one in kind.__args__ for one in (str, Path))


def _without_path(union: Any) -> Any:
    """In JSON a path is a text, and msgspec takes no union with a type of ours in it."""
    return reduce(or_, (kind for kind in union.__args__ if kind is not Path))


def _path_schema(kind: type) -> dict[str, Any]:
    if kind is Path:
        return {"type": "string"}
    raise TypeError(f"A parameter cannot be a {kind.__name__}. Use JSON's types, a dataclass, or register(schema=…).")


def _path(kind: type, value: Any) -> Path:
    if kind is Path:
        return Path(value)
    raise NotImplementedError
