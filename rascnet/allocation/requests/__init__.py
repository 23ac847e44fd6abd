"""Sources of requests: a trace, a generator or a paper's workload."""
