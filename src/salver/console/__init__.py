"""The web console: its page, and the few routes that the page reads."""
