"""The entry of a plugin for `llm`. It runs on the real `llm` package, which is among that plugin's dependencies."""

import asyncio
import base64
import inspect
import json
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, cast

import pluggy

from hookspecs import Context, Image, RegisterTool, ToolError, ToolResult, hookimpl

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Bridge:
    """Registers the plugin's functions, and the methods of its toolboxes.

    `keys` are settings, and `variables` has a setting for each. A name that is `reserved` or taken gets a number.
    """

    def __init__(
        self, plugin: str, entries: list[str], keys: list[str], variables: dict[str, str], reserved: list[str]
    ) -> None:
        self._plugin = plugin
        self._entries = entries
        self._keys = keys
        self._variables = variables
        self._reserved = reserved
        self._loop = asyncio.Runner()

    @hookimpl
    def register_tools(self, register: RegisterTool, ctx: Context) -> None:
        self._settings = settings = {name: value for name, value in ctx.settings.items() if value is not None}
        os.environ["LLM_USER_PATH"] = str(ctx.data_dir)
        os.environ |= {variable: settings[name] for variable, name in self._variables.items() if name in settings}
        self._llm = cast(Any, import_module("llm"))
        self._llm.load_keys = lambda: {key: settings[key] for key in self._keys if key in settings}  # not from a file
        taken = set(self._reserved)
        for tool in self._tools():
            name = stem = re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)[:60]
            suffixes = (f"{stem}_{number}" for number in range(1, 1000))
            taken.add(name := next(free for free in (name, *suffixes) if free not in taken))
            register(
                self._runner(tool),
                name=name,
                description=inspect.cleandoc(tool.description or name)[:20_000],
                schema={"properties": {}} | tool.input_schema | {"type": "object"},
            )

    def _tools(self) -> Iterator[Any]:
        llm, found = self._llm, list[tuple[Any, str | None]]()
        manager = pluggy.PluginManager("llm")
        for entry in self._entries:
            manager.register(resolve_name(entry if ":" in entry else f"{entry}:"))  # or it hides an ImportError
        if hook := getattr(manager.hook, "register_tools", None):
            hook(register=lambda tool_or_function, name=None: found.append((tool_or_function, name)))
        for item, name in found:
            if isinstance(item, type):
                yield from self._toolbox(item)
            elif isinstance(item, llm.Tool):
                yield llm.Tool(name or item.name, item.description, item.input_schema, item.implementation)
            else:
                yield llm.Tool.function(item, name=name)

    def _toolbox(self, kind: Any) -> list[Any]:
        """A toolbox's tools. If it cannot be made yet, each call tries again and says why it failed."""
        toolbox = _Toolbox(kind, self._settings, self._plugin, self._loop)
        try:
            return list(toolbox.tools.values())
        except Exception:
            if not (inspect.ismethod(kind.method_tools) and (tools := kind.method_tools())):
                raise  # only an instance knows its tools, so no call could say why
        for tool in tools:
            tool.implementation = toolbox.deferred(tool.name)
        return list(tools)

    def _runner(self, tool: Any) -> Callable[..., ToolResult]:
        def run(**arguments: Any) -> ToolResult:
            try:
                if "llm_tool_call" in inspect.signature(tool.implementation).parameters:
                    arguments["llm_tool_call"] = self._llm.ToolCall(tool.name, dict(arguments))
                value = tool.implementation(**arguments)
                return self._result(self._loop.run(value) if inspect.iscoroutine(value) else value)
            except ToolError, OSError:  # the worker explains what the sandbox refused
                raise
            except Exception as error:  # to llm, raising is how a tool says no
                raise ToolError(f"{type(error).__name__}: {error}{self._unset_keys()}") from error

        return run

    def _result(self, value: Any) -> ToolResult:
        attachments = []
        if isinstance(value, self._llm.ToolOutput):
            value, attachments = value.output or "", value.attachments
        text, images = value if isinstance(value, str) else json.dumps(value, default=repr, ensure_ascii=False), []
        for attachment in attachments:
            if (kind := attachment.resolve_type()) in _IMAGES:
                images.append(Image(base64.b64encode(attachment.content_bytes()).decode(), kind))
            else:
                text += f"\n[An attachment of type {kind} is left out]"
        return ToolResult(text, tuple(images))

    def _unset_keys(self) -> str:
        unset = " ".join(f"{key}=VALUE" for key in self._keys if key not in self._settings)
        return unset and f"\nIf it lacks a key, run: harness plugins configure {self._plugin} {unset}"


class _Toolbox:
    """The session's one instance of a toolbox, made with the settings named `CLASS_ARGUMENT`."""

    def __init__(self, kind: Any, settings: dict[str, Any], plugin: str, loop: asyncio.Runner) -> None:
        self._kind = kind
        self._settings = settings
        self._plugin = plugin
        self._loop = loop

    @cached_property
    def tools(self) -> dict[str, Any]:
        arguments = {}
        for name, parameter in inspect.signature(self._kind).parameters.items():
            if (setting := f"{self._kind.__name__}_{name}") in self._settings:
                arguments[name] = self._settings[setting]
            elif parameter.default is parameter.empty and parameter.kind.name not in ("VAR_POSITIONAL", "VAR_KEYWORD"):
                raise ToolError(f"It needs a setting. Run: harness plugins configure {self._plugin} {setting}=VALUE")
        instance = self._kind(**arguments)
        if "prepare" in dir(instance):  # llm 0.26 has none
            instance.prepare()
            if "prepare_async" in vars(self._kind) and "prepare" not in vars(self._kind):
                self._loop.run(instance.prepare_async())
        return {tool.name: tool for tool in instance.tools()}

    def deferred(self, name: str) -> Callable[..., Any]:
        return lambda **arguments: self.tools[name].implementation(**arguments)
