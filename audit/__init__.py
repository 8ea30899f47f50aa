"""Random models over the whole language, each judged by SciPy and by laws. docs/audit.md describes it."""
