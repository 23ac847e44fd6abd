"""Topologies: the graph model, generators, file formats, metrics and forwarding tables."""
