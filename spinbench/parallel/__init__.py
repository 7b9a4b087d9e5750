"""Running one plan in several processes, on this machine or under Slurm."""
