"""`plugin_propose`. It makes an Inbox item and nothing else, so it needs no approval."""

from typing import Annotated

from harness_core.api.container import Container
from harness_core.features.proposals import File
from harness_core.host.features import core_hookimpl
from hookspecs import Context, RegisterTool, hookimpl


class ProposalsHooks:
    """Proposals as a plugin: the tool `plugin_propose`, and the Inbox's handler for its items."""

    def __init__(self, container: Container) -> None:
        self._container = container

    @core_hookimpl
    def inbox_handler(self, kind: str) -> object:
        if kind != "plugin":
            return None
        from harness_core.features.proposals.plugins import ProposedPlugins

        return self._container.get(ProposedPlugins)

    @hookimpl
    def register_tools(self, register: RegisterTool) -> None:
        register(self.plugin_propose)

    def plugin_propose(
        self,
        ctx: Context,
        name: str,
        description: str,
        files: Annotated[list[File], "Of its Python package: __init__.py, and optionally harness.toml and others"],
    ) -> str:
        """Propose a plugin to the person. Its hooks, such as memory_saved(event, ctx), tool_gate(call) or \
register_tools(register), are marked with hookspecs.hookimpl."""
        from harness_core.features.proposals.plugins import ProposedPlugins

        return self._container.get(ProposedPlugins).propose(name, description, files, ctx)
