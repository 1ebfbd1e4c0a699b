"""Replaying traffic on a new version, and canaries. It plugs into `serving`."""
