"""A mean-field Gaussian posterior over any network."""
