"""What follows from a fit: variances, goodness of fit, intervals and comparisons."""
