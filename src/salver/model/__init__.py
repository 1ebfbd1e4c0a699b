"""The interface that local and remote models share, and casting users' values to a signature."""
