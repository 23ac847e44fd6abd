"""A placement's options and results, and its traffic on the packet engine."""
