"""The servers that carry the protocols."""
