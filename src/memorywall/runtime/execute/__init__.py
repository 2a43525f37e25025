"""Runs a migration plan on NumPy or PyTorch arrays."""
