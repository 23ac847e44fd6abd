"""The built-in fabrics."""
