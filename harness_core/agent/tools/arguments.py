"""Repairing a model's slips in a call's arguments, where only one reading is possible.

It happens before any hook sees the call. A schema may be a stranger's, so nothing here runs a pattern from one or
follows it further than the arguments go. What cannot be repaired is left for the check against the schema to refuse.
"""

import re
from contextlib import suppress
from typing import Any

import msgspec

from hookspecs import ToolCall, ToolError

Schema = dict[str, Any]

_SYNONYMS = (
    {"path", "filepath", "file", "filename", "targetfile", "absolutepath", "dir", "directory", "dirpath", "folder"},
    {"old", "oldstring", "oldstr", "oldtext"},
    {"new", "newstring", "newstr", "newtext"},
    {"content", "contents", "filetext", "filecontent", "text"},
    {"command", "cmd"},
    {"pattern", "regex", "query", "globpattern"},
    {"glob", "include", "filepattern"},
    {"glob", "pattern"},
    {"ignorecase", "caseinsensitive", "i"},
    {"context", "contextlines", "c"},
    {"offset", "startline"},
    {"limit", "headlimit", "maxresults"},
    {"background", "runinbackground"},
    {"edits", "replacements"},
    {"tasks", "todos"},
    {"task", "prompt"},
    {"agent", "subagenttype"},
    {"job", "jobid"},
    {"url", "uri"},
)
"""Names that other agents' tools have for the same thing, without case or separators."""
_WRAPPERS = ("arguments", "args", "input", "parameters", "params")
_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_NUMBER = r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,15})?"
_MAX_DEPTH = 20
_MAX_FORM = 1500


def repaired(call: ToolCall, schema: Schema) -> ToolCall:
    """The call as the model must have meant it. Raises `ToolError` if its arguments are no object at all."""
    args = call.args if call.malformed is None else _parsed(call.malformed)
    if not isinstance(args, dict):
        fault = "The arguments were cut short or are not a JSON object, so the tool did not run."
        raise ToolError(f"{fault}\n{right_form(call.name, schema)}".rstrip())
    with suppress(AttributeError, LookupError, TypeError):  # a malformed schema
        args = _Repair(schema).arguments(args)
    return ToolCall(call.id, call.name, args)


def right_form(name: str, schema: Schema) -> str:
    """A sentence that says what a tool takes."""
    with suppress(AttributeError, LookupError, TypeError):
        return f"{name} takes {_Repair(schema).described(schema, 0)[:_MAX_FORM]}, where ? marks what is optional."
    return ""


class _Repair:
    def __init__(self, schema: Schema) -> None:
        self._top = schema

    def arguments(self, args: dict[str, Any]) -> dict[str, Any]:
        names = self._top.get("properties", {})
        if len(args) == 1 and (key := next(iter(args))) in _WRAPPERS and names and key not in names:
            inner = _parsed(args[key]) if isinstance(args[key], str) else args[key]
            args = inner if isinstance(inner, dict) and not _is_open(self._top, inner) else args
        return self._object(args, self._top, 0)

    def described(self, schema: Schema, depth: int) -> str:
        return " | ".join(self._described(option, depth) for option in self._options(schema)[:8])

    def _described(self, schema: Schema, depth: int) -> str:
        if "enum" in schema:
            return " | ".join(msgspec.json.encode(choice).decode() for choice in schema["enum"][:20])
        if "properties" in schema and depth < 2:
            required, fields = schema.get("required", ()), list(schema["properties"].items())[:30]
            listed = (f"{key}{'?' * (key not in required)}: {self.described(one, depth + 1)}" for key, one in fields)
            return f"{{{', '.join(listed)}}}"
        if isinstance(schema.get("items"), dict) and depth < 2:
            return (
                f"[{self.described(schema['items'], depth + ('properties' not in self._options(schema['items'])[0]))}]"
            )
        return str(schema.get("type", "any"))

    def _object(self, given: dict[str, Any], schema: Schema, depth: int) -> dict[str, Any]:
        properties, required = schema.get("properties", {}), schema.get("required", ())
        result = {}
        for key, value in _renamed(given, schema).items():
            if key not in properties:
                if value is not None or schema.get("additionalProperties") is not False:
                    result[key] = value
            elif value is not None or key in required or self._fitting(None, properties[key]):
                result[key] = self._value(value, properties[key], depth + 1)
        return result

    def _value(self, value: Any, schema: Schema, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            return value
        if not (options := self._fitting(value, schema)):
            readings = [(one, option) for option in self._options(schema) for one in _readings(value, option)]
            if not readings or any(one != readings[0][0] for one, _ in readings):
                return value
            value, options = readings[0][0], [option for _, option in readings]
        if len(options) > 1:
            return value
        if isinstance(value, dict):
            return self._object(value, options[0], depth)
        if isinstance(value, list) and isinstance(items := options[0].get("items"), dict):
            return [self._value(item, items, depth + 1) for item in value]
        if isinstance(value, str) and value not in (choices := options[0].get("enum", ())):
            alike = [one for one in choices if isinstance(one, str) and _bare(one) == _bare(value)]
            return alike[0] if len(alike) == 1 else value
        return value

    def _fitting(self, value: Any, schema: Schema) -> list[Schema]:
        kind = _TYPES.get(type(value))
        kinds = (kind, None, "number") if kind == "integer" else (kind, None)
        return [option for option in self._options(schema) if option.get("type") in kinds]

    def _options(self, schema: Any, depth: int = 0) -> list[Schema]:
        """The alternatives that a schema allows, each with at most one `type`."""
        if not isinstance(schema, dict) or depth > 3:
            return [{}]
        if isinstance(reference := schema.get("$ref"), str):
            group, _, name = reference.removeprefix("#/").partition("/")
            return self._options(self._top.get(group, {}).get(name), depth + 1)
        if (options := schema.get("anyOf") or schema.get("oneOf")) and "properties" not in schema:
            return [one for option in options[:8] for one in self._options(option, depth + 1)][:8]
        kinds = schema.get("type") or list({_TYPES[type(one)] for one in schema.get("enum", ())}) or None
        return [schema | {"type": kind} for kind in kinds[:8]] if isinstance(kinds, list) else [schema]


def _renamed(given: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """With each unknown name changed to the one name that it can stand for, unless that has another value."""
    properties, result = schema.get("properties", {}), dict(given)
    if not (unknown := [key for key in given if key not in properties]):
        return result
    spelt: dict[str, list[str]] = {}
    for name in properties:
        spelt.setdefault(_bare(name), []).append(name)
    # Where any name is allowed, another word may be meant as it is.
    needed = properties if schema.get("additionalProperties") is False else set(schema.get("required", ())) - set(given)
    claims: dict[str, list[str]] = {}
    for key in unknown:
        groups = (group for group in _SYNONYMS if _bare(key) in group)
        alike = ([name for word in group for name in spelt.get(word, ()) if name in needed] for group in groups)
        names = spelt.get(_bare(key)) or next(filter(None, alike), [])
        if len(names) == 1:
            claims.setdefault(names[0], []).append(key)
    for name, keys in claims.items():
        values = [given[key] for key in (name, *keys) if given.get(key) is not None] or [None]
        if all(value == values[0] for value in values):
            result = {name if key in keys else key: value for key, value in result.items()} | {name: values[0]}
    return result


def _is_open(schema: Schema, inner: dict[str, Any]) -> bool:
    """Whether a wrapper could be an argument in its own right."""
    return schema.get("additionalProperties") is not False and not set(inner) & set(schema.get("required", ()))


def _readings(value: Any, schema: Schema) -> list[Any]:
    """What a value of the wrong type stands for in this one: one thing, or nothing."""
    kind, text = schema.get("type"), value.strip() if isinstance(value, str) else ""
    if kind in ("integer", "number"):
        number = msgspec.json.decode(text) if re.fullmatch(_NUMBER, text) else value
        if type(number) is float and number.is_integer():
            return [int(number)]
        return [number] if type(number) is int or (type(number) is float and kind == "number") else []
    if kind == "boolean":
        return [text.lower() == "true"] if text.lower() in ("true", "false") else []
    if kind == "string":
        return [str(value)] if type(value) is int else []  # 1.10 may have been written 1.1
    if kind == "object":
        return [parsed] if isinstance(parsed := _parsed(text), dict) else []
    if kind == "array" and text.startswith("["):
        return [parsed] if isinstance(parsed := _parsed(text), list) else []
    if kind == "array" and value is not None and not (isinstance(value, str) and re.search(r"[,\s]|^$", value)):
        return [[value]]
    return []


def _parsed(text: str) -> Any:
    from harness_core.agent.tools import loose_json  # most calls are well formed

    return loose_json.parse(text)


def _bare(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()
