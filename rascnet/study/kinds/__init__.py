"""One module for each kind of experiment that a study can compare."""
