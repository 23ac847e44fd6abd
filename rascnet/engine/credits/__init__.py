"""Input-queued switches with virtual channels and credit-based flow control."""
