"""The packet engine: event queue, ports, NICs and endpoints. It imports no scheme."""
