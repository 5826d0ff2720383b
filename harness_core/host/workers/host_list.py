"""The network of a plugin or an app that has a list of hosts."""

from collections.abc import Callable
from functools import cached_property

from harness_core.host.call_context import CallContext
from harness_core.host.features import FeatureHooks
from harness_core.network import Destination, HostPattern
from harness_core.plugins.plugin import Permissions
from harness_core.plugins.refusals import Refusals
from harness_core.sandbox.proxy import Proxy
from harness_core.worker.confine import record
from harness_core.worker.confine.bounds import Bounds


class HostList:
    """Judges each connection by the permissions as they then are, so a grant needs no restart.

    `owner` is what the person is told, such as "the plugin notes". With `grant`, which saves a host, they are asked.
    """

    def __init__(
        self,
        features: FeatureHooks,
        context: CallContext,
        owner: str,
        refusals: Refusals,
        allowed: Callable[[], Permissions],
        grant: Callable[[Permissions], object] | None,
    ) -> None:
        self._features = features
        self._context = context
        self._owner = owner
        self._refusals = refusals
        self._allowed = allowed
        self._grant = grant

    def refusal(self, destination: Destination) -> str | None:
        def save(host: HostPattern) -> None:
            assert self._grant
            self._grant(Permissions(network=(str(host),)))

        destination = destination._replace(command="")
        verdict = self._features.judge_plugin_connection(
            context=self._context,
            destination=destination,
            owner=self._owner,
            is_granted=self._allowed().reaches(destination),
            grant=save if self._grant else None,
        )
        if verdict is True:
            return None
        record.add(self._refusals.opened(), record.Refusal("network", str(destination)))
        return verdict.reason if verdict else f"Nothing allows {destination}."

    def around(self, bounds: Bounds) -> tuple[Bounds, dict[str, str]]:
        """The bounds with their way to the proxy, and the variables that lead programs there."""
        proxy, ports = self._proxy, (host.local_port for host in self._allowed().hosts)
        bounds = bounds._replace(
            network="proxy", proxy_port=proxy.port, proxy_token=proxy.token, ports=tuple(filter(None, ports))
        )
        return bounds, proxy.variables()

    @cached_property
    def _proxy(self) -> Proxy:
        """One serves all of its processes in a session."""
        return self._context.resources.keep(("proxy", self._owner), lambda: Proxy(self.refusal), Proxy.close)
