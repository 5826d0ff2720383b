import sys

from harness_core.agent.request import TurnRequest
from harness_core.host.call_context import SessionResources
from harness_core.host.features import core_hookimpl
from harness_core.host.tracer import Tracer


class TracingHooks:
    @core_hookimpl
    def tracer(self, request: TurnRequest, resources: SessionResources) -> Tracer | None:
        """A program that has set a tracer provider has imported the library. No other pays for it."""
        if "opentelemetry.trace" not in sys.modules:
            return None
        from harness_core.features.tracing.spans import tracer_for

        return tracer_for(request, resources.redactor)
