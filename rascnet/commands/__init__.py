"""The command-line interface. It parses options and prints results, with no simulation logic."""
