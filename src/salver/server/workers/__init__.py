"""`--workers`: a supervisor, and the spawned processes that share its ports."""
