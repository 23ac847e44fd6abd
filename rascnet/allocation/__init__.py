"""Resource allocation: tiered capacity, the data centre model, and placement policies."""
