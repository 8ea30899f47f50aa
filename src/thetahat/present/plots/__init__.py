"""Each function here draws one panel on the axes that it is given."""
