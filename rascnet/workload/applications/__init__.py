"""Readers of application traces, which become task graphs: GOAL, Chakra and AICB."""
