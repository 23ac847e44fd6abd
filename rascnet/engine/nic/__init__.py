"""The injection of a host's own packets."""
