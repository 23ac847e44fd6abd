"""Workloads: flow tables, traffic generators and file readers, independent of any protocol."""
