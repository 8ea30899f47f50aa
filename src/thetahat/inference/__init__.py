"""What follows from a fit: covariance, intervals, tests and prediction."""
