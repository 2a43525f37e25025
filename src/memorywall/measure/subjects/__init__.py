"""What is measured: the kernels, steps and programs that the suites time."""
