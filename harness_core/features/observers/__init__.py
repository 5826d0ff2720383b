"""Telling the application of a turn: its sink, notifier, telemetry, artifact inspector and OpenTelemetry tracer."""
