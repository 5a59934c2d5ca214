"""From a model and the labels of a table to a checked problem for the solver."""
