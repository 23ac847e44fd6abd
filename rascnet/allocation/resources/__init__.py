"""Sources of node resources: a file, a spec or a paper's configuration."""
