"""The agent, with the features joined to it. Managing plugins needs neither, so `Harness` imports this late."""

from harness_core.agent.deferral_store import FileDeferralStore
from harness_core.agent.plugin_questions import PluginQuestions
from harness_core.agent.sessions import Sessions
from harness_core.agent.steering import FileSteeringQueue
from harness_core.agent.transcript import Transcripts
from harness_core.agent.waking import Wakeups
from harness_core.api import discovery, hookspecs
from harness_core.api.container import Container
from harness_core.host.features import PROJECT
from harness_core.host.plugin_host import PluginHost
from harness_core.worker.contract import QuickManager

_CORE = PluginHost, Sessions, FileSteeringQueue, FileDeferralStore, Wakeups, PluginQuestions, Transcripts
"""The parts of the core that implement private hooks, as features do."""


class FeatureManager(QuickManager):
    """pluggy's manager for the private hooks."""

    def __init__(self, sessions: Sessions, container: Container) -> None:
        super().__init__(PROJECT)
        self.sessions = sessions
        self.add_hookspecs(hookspecs)
        for kind in (*_CORE, *discovery.feature_classes("hooks")):
            self.register(container.get(kind))
        self.check_pending()
