"""From a Model to the graph of one row's log-likelihood, its derivatives and its concavity."""
