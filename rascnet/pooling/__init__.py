"""The capacity that pooling a resource saves, and the slowdown that it causes."""
