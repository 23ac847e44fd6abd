"""Workloads of requests and responses: memory, storage and traces."""
