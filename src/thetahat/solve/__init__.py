"""Finding the highest point of an objective."""
