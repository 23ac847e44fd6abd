"""Collective algorithms, as compact plans from which kernels compute each message on demand."""
