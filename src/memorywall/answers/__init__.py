"""One module for each question that a command or a notebook can ask."""
