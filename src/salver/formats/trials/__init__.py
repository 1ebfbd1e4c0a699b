"""Trying a new version in a child process, where a crash harms no server."""
