"""`Fabric`: co-simulation with a SimPy program."""
