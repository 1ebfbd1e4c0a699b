"""Ray Serve and Ray Data, over the same service and engines."""
