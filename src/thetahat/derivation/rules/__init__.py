"""The rules. Each looks at the shape of an expression, and none at the name of a family."""
