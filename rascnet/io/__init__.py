"""File input and output: CSV tables, headers, text tables and output directories."""
