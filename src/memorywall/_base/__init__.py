"""What every package needs: errors, units, text files, workers and compilation."""
