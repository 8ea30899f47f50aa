"""What a step may claim, and how each claim is checked without the rule that made it."""
