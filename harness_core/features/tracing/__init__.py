"""OpenTelemetry spans for turns, model requests, tool calls and hooks."""
