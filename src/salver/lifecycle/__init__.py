"""From a base path to loaded versions: config, policy, watching, loading and warm-up."""
