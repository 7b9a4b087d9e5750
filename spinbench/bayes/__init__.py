"""Making any network Bayesian: which weights, their posterior, and draws from it."""
