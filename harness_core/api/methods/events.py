"""`events.…`: the application's own events, which plugins receive like the built-in ones."""

from typing import Any

import msgspec

from harness_core.api.table import method
from harness_core.errors import NotFound, UsageError
from harness_core.host.events import EventBus
from harness_core.host.plugin_host import PluginHost
from harness_core.storage.names import new_id, now
from hookspecs import ApplicationEvent, Caller

MAX_PAYLOAD = 1 << 20


class EventsMethods:
    def __init__(self, host: PluginHost, bus: EventBus) -> None:
        self._host = host
        self._bus = bus

    @method
    def declare(self, names: list[str]) -> None:
        """Add event hooks to the contract on this device. A plugin hears "order.shipped" in `order_shipped(event)`."""
        self._host.application_events.declare(names)

    @method
    def emit(self, name: str, payload: Any = None, *, caller: Caller | None = None) -> str:
        """Store an event for the plugins that listen, and give its id. No hook is waited for."""
        declared = self._host.application_events
        if (hook := name.replace(".", "_")) not in declared.hooks():
            raise NotFound.among("application event", hook, declared.hooks(), "Declare it first, with events.declare.")
        event = ApplicationEvent(new_id(), now(), caller or Caller(), name, _as_json(payload))
        with self._bus.announcing(event, commit_marker=declared.document.path):
            return event.id


def _as_json(payload: Any) -> Any:
    try:
        if len(encoded := msgspec.json.encode(payload)) > MAX_PAYLOAD:
            raise ValueError(f"it is larger than {MAX_PAYLOAD >> 20} MiB")
        return msgspec.json.decode(encoded)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise UsageError(f"The payload cannot be sent as JSON: {error}.") from error
