"""The kernels that execute task graphs, on either engine."""
