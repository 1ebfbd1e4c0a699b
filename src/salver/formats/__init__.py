"""The kinds of version that can be loaded, behind one interface."""
