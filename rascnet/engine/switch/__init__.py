"""Output ports: admission, queueing, scheduling and PFC."""
