"""Studies: a grid of experiments that run in parallel, are cached on disk and are tabulated."""
