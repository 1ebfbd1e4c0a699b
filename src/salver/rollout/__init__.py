"""Letting a new version in: replaying traffic on it first, canaries, and an operator's changes."""
