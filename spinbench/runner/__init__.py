"""Planning stages and running them, here or on Slurm, and loading what they stored."""
