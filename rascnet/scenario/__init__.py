"""From a scenario's options to raw results."""
