"""When a BLAS call is worth sending from a CPU to a GPU."""
