"""The service inside someone else's process, as an ASGI application."""
