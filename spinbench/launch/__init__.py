"""Starting a run: in this process, in workers on this machine, or as Slurm jobs."""
