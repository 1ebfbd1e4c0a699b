"""What every REST protocol shares."""
