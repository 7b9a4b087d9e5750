"""`spinbench predict`: a finished row's predictions for its test set or for new inputs."""
