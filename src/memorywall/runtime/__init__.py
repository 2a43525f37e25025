"""Records the user's PyTorch code, and runs it under a plan."""
