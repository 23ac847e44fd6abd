"""Training iterations of a transformer, with data, tensor, pipeline and expert parallelism.

The FLOP counts, rank order, pipeline schedules and expert dispatch follow NVIDIA's Megatron-LM.
"""
