"""Where versions come from: a local folder or a bucket. `interface` says what a source is, and `choice` picks one."""
