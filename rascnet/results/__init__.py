"""From raw results to tables, a summary and saved files."""
