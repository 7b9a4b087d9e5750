"""The `spinbench` command."""
