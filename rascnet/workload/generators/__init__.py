"""The built-in flow generators."""
