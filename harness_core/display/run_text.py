"""A run's events in words, the same in every face."""

from collections.abc import Mapping
from typing import Any

import msgspec

from harness_core.display.safe import one_line
from harness_core.run_events import ModelRetry

STANDING_NOTICES = ("plugin.skipped", "plugin.notice", "context.notice")
"""These come again with every turn, for as long as their cause stands."""
NOTICES = (*STANDING_NOTICES, "plugin.failed", "compaction.failed", "attachment.failed", "workspace.failed")
"""The events whose `message` is for the person."""


def call_line(tool: str, args: object) -> str:
    return one_line(f"> {tool} {msgspec.json.encode(args)[:200].decode(errors='ignore')}")


def failure_line(tool: str, result: str) -> str:
    return one_line(f"! {tool}: {result[-500:]}")


def retry_notice(retry: ModelRetry) -> str:
    return f"Trying again in {retry.seconds:g} s. {one_line(retry.reason[:300])}"


def retry_line(data: Mapping[str, Any]) -> str:
    return f"Trying again in {data['seconds']:g} s. {one_line(data['reason'][:300])}"
