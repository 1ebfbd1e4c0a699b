"""Where versions come from: a local folder, or a bucket."""
