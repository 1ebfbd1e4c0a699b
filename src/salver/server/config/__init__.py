"""From flags, files and the environment to a server's settings."""
