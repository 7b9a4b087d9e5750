"""The run folder. Nothing that reads results may import torch."""
