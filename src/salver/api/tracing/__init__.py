"""OpenTelemetry spans for each inference. Only `endpoint` may be imported while tracing is off."""
