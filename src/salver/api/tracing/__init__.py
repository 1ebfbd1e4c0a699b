"""OpenTelemetry spans around each inference. Nothing here is imported while tracing is off."""
