"""The task `table`: from a user's file to cells, typed columns, and a network's inputs."""
