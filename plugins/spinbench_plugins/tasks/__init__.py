"""The tasks, and the readers of images that they share."""
