"""Covariances, tests, intervals and resampling. Like the solver, it has tables on the last axis."""
