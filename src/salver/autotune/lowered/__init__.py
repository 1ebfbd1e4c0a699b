"""Serving a version at the lower precision that its user gave it, for as long as it keeps its promise."""
