"""A whole run on synthetic speech."""
