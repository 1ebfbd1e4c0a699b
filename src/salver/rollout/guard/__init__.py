"""`--guard_rollouts`: a new version must first answer recent requests."""
