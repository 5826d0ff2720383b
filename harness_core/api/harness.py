"""The one place that wires things together."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from harness_core.agent.tools.approvals import Approvals, check_managed_rule
from harness_core.api import discovery, table
from harness_core.api.container import Container
from harness_core.host.events import EventBus
from harness_core.host.features import FeatureHooks
from harness_core.host.plugin_host import PluginHost
from harness_core.plugins.folders import Folders
from harness_core.plugins.in_process import application_plugins, own_plugins
from harness_core.plugins.policy import Policies
from harness_core.plugins.registry import PluginRegistry
from harness_core.ports.apps import SecretProvider, TaskMcpProvider, TokenInjector
from harness_core.ports.attachments import AttachmentRules
from harness_core.ports.conversations import ConversationStore, FileConversationStore
from harness_core.ports.descriptors import Descriptors, PluginDescriptor, ProductName
from harness_core.ports.directory import Directory, Names
from harness_core.ports.observers import (
    ArtifactInspector,
    Background,
    BackgroundSink,
    EventSink,
    FileInspector,
    Notifier,
    Telemetry,
)
from harness_core.ports.partial import check_synchronous, completed
from harness_core.ports.policy import DefaultPolicy, ToolPolicy
from harness_core.ports.secrets import SecretStore, default_secret_store
from harness_core.ports.transcripts import FileTranscriptStore, TranscriptStore
from harness_core.ports.workspaces import ScratchWorkspaces, WorkspaceProvider
from harness_core.storage.roots import Roots, StrPath
from harness_core.storage.settings import SettingsFile

if TYPE_CHECKING:
    from harness_core.api.features import FeatureManager
    from harness_core.api.typed import Groups
else:
    Groups = object


class Harness(Groups):
    """An agent harness. Every argument is optional. Use it in a `with` block, or call `close`.

    Its methods come in groups, such as `harness.plugins.attach(…)`, which load when they are first used.
    """

    def __init__(
        self,
        data_root: StrPath | None = None,
        state_dir: StrPath | None = None,
        *,
        plugins: Mapping[str, object] | Iterable[object] = (),
        product_name: str = "harness",
        builtins: StrPath | Iterable[StrPath] = (),
        descriptors: Iterable[PluginDescriptor] = (),
        events: Iterable[object] = (),
        policy: ToolPolicy | None = None,
        secrets: SecretStore | None = None,
        conversations: ConversationStore | None = None,
        transcripts: TranscriptStore | None = None,
        sink: EventSink | None = None,
        directory: Directory | None = None,
        notifier: Notifier | None = None,
        telemetry: Telemetry | None = None,
        artifacts: ArtifactInspector | None = None,
        workspaces: WorkspaceProvider | None = None,
        attachments: AttachmentRules | None = None,
        token_injector: TokenInjector | None = None,
        task_mcp: TaskMcpProvider | None = None,
        secret_provider: SecretProvider | None = None,
    ) -> None:
        check_synchronous(
            (secrets, SecretStore),
            (conversations, ConversationStore),
            (transcripts, TranscriptStore),
            (sink, EventSink),
            (notifier, Notifier),
            (telemetry, Telemetry),
            (workspaces, WorkspaceProvider),
            (token_injector, TokenInjector),
            (task_mcp, TaskMcpProvider),
            (secret_provider, SecretProvider),
        )
        self.product_name = product_name
        self.roots = roots = Roots.open(data_root, state_dir)
        self._has_features = self._closed_unused = False

        secrets = default_secret_store(roots.state) if secrets is None else secrets
        conversations = completed(conversations, ConversationStore, needs=("get", "append", "replace", "forget"))
        workspaces = completed(workspaces, WorkspaceProvider, needs=("prepare",))
        ports = {
            ProductName: product_name,
            Descriptors: Descriptors(descriptors),
            ToolPolicy: DefaultPolicy() if policy is None else completed(policy, ToolPolicy),
            SecretStore: secrets,
            ConversationStore: FileConversationStore(roots.sessions) if conversations is None else conversations,
            TranscriptStore: FileTranscriptStore(roots.sessions) if transcripts is None else transcripts,
            BackgroundSink: BackgroundSink(completed(sink, EventSink)),
            Background[Notifier]: Background(completed(notifier, Notifier)),
            Background[Telemetry]: Background(telemetry),
            Names: Names(roots.data, directory),
            ArtifactInspector: FileInspector() if artifacts is None else artifacts,
            WorkspaceProvider: ScratchWorkspaces(f"{roots.state}-workspaces") if workspaces is None else workspaces,
            AttachmentRules: attachments or AttachmentRules(),
            TokenInjector | None: completed(token_injector, TokenInjector),
            TaskMcpProvider | None: completed(task_mcp, TaskMcpProvider),
            SecretProvider | None: secret_provider,
        }

        self._container = Container(ports | self._plugin_system(secrets, plugins, builtins))
        self._container.get(PluginHost).application_events.declare(events)

    def call(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        """Run a method by name, such as "plugins.attach", with camelCase JSON in and out."""
        return table.call(self, method, params or {})

    def add_feature[T](self, kind: type[T], **given: object) -> T:
        """Make one more of the host's own features, as a runner does. Applications add `plugins` instead."""
        self._features().register(feature := self._container.call(kind, **given))
        return feature

    def close(self) -> None:
        """End the open sessions and every process that the harness started."""
        get = self._container.get
        try:
            self._closed_unused = not self._has_features
            if self._has_features:
                self._features().sessions.close()
            get(EventBus).close()
            if self._has_features:
                self._features().hook.harness_closing()
            get(ExitStack).close()
        finally:
            get(PluginHost).close()
            for port in (get(Background[Notifier]), get(Background[Telemetry]), get(BackgroundSink)):
                port.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _group(self, name: str) -> Any:
        if name not in discovery.groups():
            raise AttributeError(f"'Harness' object has no attribute {name!r}")
        if name == "sessions" and not (self._has_features or self._closed_unused):
            self._container.get(PluginHost).warm_up()
        if name != "plugins":  # settling a run wakes event hooks, and managing plugins runs none
            self._features().sessions.recover()
        return vars(self).setdefault(name, self._container.get(discovery.group_class(name)))

    if not TYPE_CHECKING:  # or a misspelt group would pass
        __getattr__ = _group

    def _features(self) -> FeatureManager:
        self._has_features = True
        from harness_core.api.features import FeatureManager

        features = self._container.get(FeatureManager)
        if self._closed_unused:  # it had no sessions to close then
            features.sessions.close()
        return features

    def _plugin_system(
        self,
        secrets: SecretStore,
        plugins: Mapping[str, object] | Iterable[object],
        builtins: StrPath | Iterable[StrPath],
    ) -> dict[type, object]:
        """The registry, the host that runs what it keeps, and what those two share with the rest."""
        roots, hooks = self.roots, FeatureHooks(lambda: self._features().hook)
        features = {folder: partial(self._objects_of, folder.name) for folder in discovery.feature_plugins()}
        settings, policies = SettingsFile(roots.data), Policies(check_managed_rule)
        application = list(application_plugins(plugins))
        in_process = [*own_plugins(roots.state, features), *application]
        registry = PluginRegistry(roots, settings, secrets, in_process, Folders(roots, builtins), policies)
        host = PluginHost(registry, settings, secrets, hooks)
        bus, approvals = EventBus(host, application), Approvals(roots.state, policies)
        return {
            type(one): one for one in (roots, hooks, settings, policies, registry, host, host.health, bus, approvals)
        }

    def _objects_of(self, feature: str) -> list[object]:
        return [self._container.get(discovery.feature_class(feature, "hooks"))]
