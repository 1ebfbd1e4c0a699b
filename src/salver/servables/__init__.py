"""The loaded versions that requests borrow, the catalog that finds them, and the log of what they answered."""
