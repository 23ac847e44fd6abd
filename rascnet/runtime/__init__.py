"""Data structures for kernels: pools, queues, a heap and a counter-based RNG."""
