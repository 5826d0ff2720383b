"""A tool's or an answer's JSON Schema, cut down to what a service accepts. The host checks against the whole one.

"json" is JSON Schema 2020-12 with a plain object at the top, and with the `type` and `items` that validators insist
on. "openapi" is Gemini's subset of OpenAPI 3.0. A constraint that it has no word for goes into the description.
"""

import re
from typing import Any, Literal

import msgspec

Schema = dict[str, Any]

_UNIONS = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_UNIONS, "allOf", "not", "enum", "const", "if", "then", "else", "$ref")
_HOLDS_ONE = ("items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else")
_HOLDS_A_LIST = (*_UNIONS, "allOf", "prefixItems")
_HOLDS_A_MAP = ("properties", "patternProperties", "$defs", "definitions")
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}

_OPENAPI_KEYS = {
    "string": ("minLength", "maxLength", "pattern"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "array": ("minItems", "maxItems"),
}
_WORTH_TELLING = ("enum", "format", "default", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems")
_MAX_REFERENCES = 200
"""References that are written out for one tool. A few that lead to each other can stand for millions."""


def fitted(schema: Schema, dialect: Literal["json", "openapi"]) -> Schema:
    whole = _normal(schema)
    top = _as_object(whole, _References(whole))
    return _openapi(top, _References(whole), ()) if dialect == "openapi" else top


def closed(schema: Schema, *, all_required: bool) -> Schema | None:
    """An answer's schema in the few words that constrained decoding takes. None if that would shut out a right answer.

    Constraints are left out. An object must list all its properties, and nothing may be untyped or refer to itself.
    """
    whole = _normal(schema)
    try:
        return _closed(whole, _References(whole), (), all_required)
    except _Open:
        return None


def openai_format(schema: Schema) -> Schema | None:
    """OpenAI's `json_schema`, which must have an object at the top. One that is not `strict` only guides the model."""
    if (strict := closed(schema, all_required=True)) and strict.get("type") == "object":
        return {"name": "output", "schema": strict, "strict": True}
    if schema.get("type") == "object" and schema.get("properties"):
        return {"name": "output", "schema": fitted(schema, "json"), "strict": False}
    return None


def argument_aliases(schema: Schema, pattern: str | None) -> dict[str, str]:
    """Another name for each argument whose own does not match the pattern."""
    names = schema.get("properties", {})
    unfit = [name for name in names if pattern and not re.fullmatch(pattern, name)]
    aliases: dict[str, str] = {}
    for number, name in enumerate(unfit):
        alias = re.sub(r"[^A-Za-z0-9_]", "_", name)[:56] or "_"
        aliases[name] = f"{alias}_{number}" if alias in names or alias in aliases.values() else alias
    return aliases


class _References:
    """Follows a schema's references to its own parts."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._left = _MAX_REFERENCES

    def written_out(self, node: Schema, above: tuple[str, ...]) -> tuple[Schema, tuple[str, ...]]:
        """The node with its `$ref` and `allOf` merged in, and the references that led there.

        Where one leads back to one `above`, only its type is kept.
        """
        merged: Schema = {}
        if isinstance(reference := node.get("$ref"), str):
            target = self._target(reference)
            self._left -= 1
            if reference in above or self._left < 0:
                merged = {"type": target.get("type", "object")}
            else:
                merged, above = self.written_out(target, (*above, reference))
        passed = above
        for part in node.get("allOf", ()):
            part, below = self.written_out(part, passed)
            merged, above = _both(merged, part), (*above, *below[len(passed) :])
        return _both(merged, {key: value for key, value in node.items() if key not in ("$ref", "allOf")}), above

    def _target(self, reference: str) -> Schema:
        target: Any = self._root if reference.startswith("#") else {}
        for step in reference.split("/")[1:]:
            children = {str(n): child for n, child in enumerate(target)} if isinstance(target, list) else target
            target = children.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(children, dict) else None
        return target if isinstance(target, dict) else {}


def _both(first: Schema, second: Schema) -> Schema:
    merged = first | second
    if "properties" in first and "properties" in second:
        merged["properties"] = first["properties"] | second["properties"]
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
    return merged


def _normal(given: Any) -> Schema:
    """The same schema in the words of 2020-12, with a `type` for each `enum` and `items` for each array."""
    node = {key: value for key, value in given.items() if key != "$schema"} if isinstance(given, dict) else {}
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    for key, value in list(node.items()):
        if key in _HOLDS_ONE and (isinstance(value, dict) or key == "items"):
            node[key] = _normal(value)
        elif key in _HOLDS_A_LIST and isinstance(value, list) and value:
            node[key] = [_normal(part) for part in value]
        elif key in _HOLDS_A_MAP and isinstance(value, dict):
            node[key] = {name: _normal(part) for name, part in value.items()}
        elif key in (*_HOLDS_A_LIST, *_HOLDS_A_MAP) or (key in ("required", "enum") and not isinstance(value, list)):
            del node[key]
    for inclusive, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and inclusive in node:
            node[exclusive] = node.pop(inclusive)
    if "type" not in node and (values := [node["const"]] if "const" in node else node.get("enum")):
        types = list(dict.fromkeys(_TYPES.get(type(value), "null") for value in values))
        node["type"] = types[0] if len(types) == 1 else types
    if "array" in _types_of(node):
        node.setdefault("items", {})
    return node


def _types_of(node: Schema) -> list[Any]:
    types = node.get("type", [])
    return types if isinstance(types, list) else [types]


def _as_object(node: Schema, references: _References, above: tuple[str, ...] = ()) -> Schema:
    """One object that has the properties of every alternative, and requires what all of them require."""
    node, above = references.written_out(node, above)
    top = {key: value for key, value in node.items() if key not in _NOT_AT_THE_TOP}
    top |= {"type": "object", "properties": dict(node.get("properties", {}))}
    for union in _UNIONS:
        alternatives = [_as_object(part, references, above) for part in node.get(union, ())]
        offered: dict[str, list[Schema]] = {}
        for alternative in alternatives:
            for name, part in alternative["properties"].items():
                if part not in offered.setdefault(name, []):
                    offered[name].append(part)
        for name, parts in offered.items():
            top["properties"].setdefault(name, parts[0] if len(parts) == 1 else {"anyOf": parts})
        needs = [alternative.get("required", []) for alternative in alternatives]
        if any(needs):
            common = [name for name in needs[0] if all(name in need for need in needs)]
            top["required"] = list(dict.fromkeys([*top.get("required", ()), *common]))
            if all(len(need) > len(common) for need in needs):
                top = _noting(top, f"Give one of these sets: {'; '.join(', '.join(map(str, need)) for need in needs)}.")
    return top


class _Open(Exception):
    """A part of a schema allows more than a closed one can say."""


def _closed(node: Schema, references: _References, above: tuple[str, ...], all_required: bool) -> Schema:
    if node.get("$ref") in above:
        raise _Open
    node, above = references.written_out(node, above)
    kept = {"description": node["description"]} if "description" in node else {}
    types, unions = _types_of(node), [node[union] for union in _UNIONS if union in node]
    if unions or len(types) > 1:
        if unions and (types or "properties" in node):
            raise _Open
        parts = unions[0] if unions else [node | {"type": one} for one in types]
        return kept | {"anyOf": [_closed(part, references, above, all_required) for part in parts]}
    if not types or "prefixItems" in node:
        raise _Open
    kept["type"] = kind = types[0]
    if kind == "array":
        kept["items"] = _closed(node.get("items", {}), references, above, all_required)
    elif kind == "object":
        kept |= _closed_properties(node, references, above, all_required)
    elif kind != "null" and (values := [node["const"]] if "const" in node else node.get("enum")):
        kinds = ("integer", "number") if kind == "number" else (kind,)
        kept["enum"] = [value for value in values if _TYPES.get(type(value)) in kinds]
        if not kept["enum"]:
            raise _Open
    return kept


def _closed_properties(node: Schema, references: _References, above: tuple[str, ...], all_required: bool) -> Schema:
    """Where all are required, a property that could be left out needs a default, or the model would make a value up."""
    properties, required = node.get("properties", {}), node.get("required", [])
    takes_others = node.get("additionalProperties", False) is not False or "patternProperties" in node
    if not properties or takes_others or any(name not in properties for name in required):
        raise _Open
    if all_required and any(name not in required and "default" not in part for name, part in properties.items()):
        raise _Open
    return {
        "properties": {name: _closed(part, references, above, all_required) for name, part in properties.items()},
        "required": list(properties) if all_required else required,
        "additionalProperties": False,
    }


def _openapi(node: Schema, references: _References, above: tuple[str, ...]) -> Schema:
    node, above = references.written_out(node, above)
    alternatives = next((node[union] for union in _UNIONS if union in node and "properties" not in node), None)
    if alternatives is None and len(types := _types_of(node)) > 1:
        alternatives = [{"type": type} for type in types]
    if alternatives is None:
        return _openapi_type(node, references, above)
    # Nothing may stand beside `anyOf`, so each alternative takes what they share.
    shared = {key: value for key, value in node.items() if key not in _UNIONS}
    real = [part for part in alternatives if _types_of(part) != ["null"]] or [{"type": "string"}]
    parts = [_openapi(shared | part, references, above) for part in real]
    parts = [one for part in parts for one in part.get("anyOf", [part])]
    return parts[0] if len(parts) == 1 else {"anyOf": parts}


def _openapi_type(node: Schema, references: _References, above: tuple[str, ...]) -> Schema:
    """A node that has one type. One that takes anything is offered as a string, since every node needs a type."""
    guess = "object" if "properties" in node else "array" if "items" in node else "string"
    type = next((type for type in _types_of(node) if type in _TYPES.values()), guess)
    node = dict(node, enum=[node["const"]]) if "const" in node else dict(node)
    if type == "integer":
        for inclusive, exclusive, step in (("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1)):
            if isinstance(node.get(exclusive), int):
                node[inclusive] = node.pop(exclusive) + step
    kept = {"type": type} | {key: node[key] for key in ("description", *_OPENAPI_KEYS.get(type, ())) if key in node}
    words = [value for value in node.get("enum", ()) if isinstance(value, str)]
    if type == "string" and words and all(words):
        kept["enum"] = words
    elif type == "array":
        items = {"anyOf": node["prefixItems"]} if "prefixItems" in node else node.get("items", {})
        kept["items"] = _openapi(items, references, above)
    elif type == "object" and node.get("properties"):
        kept["properties"] = {name: _openapi(part, references, above) for name, part in node["properties"].items()}
        if required := [name for name in node.get("required", ()) if name in kept["properties"]]:
            kept["required"] = required
    lost = {key: node[key] for key in _WORTH_TELLING if key not in kept and node.get(key) is not None}
    return _noting(kept, msgspec.json.encode(lost).decode()) if lost else kept


def _noting(node: Schema, note: str) -> Schema:
    return node | {"description": f"{node.get('description') or ''} {note}".lstrip()}
