"""Curves of latency and accepted throughput against offered load, and their saturation points."""
