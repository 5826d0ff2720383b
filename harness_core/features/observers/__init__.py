"""Telling the application's sink, notifier, telemetry and artifact inspector of a turn."""
