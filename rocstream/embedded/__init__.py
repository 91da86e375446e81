"""The monitor for use inside your own program."""
