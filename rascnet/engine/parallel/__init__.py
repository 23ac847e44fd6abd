"""Conservative parallel simulation: partitions, the workers that run them, and threads."""
