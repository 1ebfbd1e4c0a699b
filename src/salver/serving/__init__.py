"""The one service behind every protocol, in one process or across workers."""
