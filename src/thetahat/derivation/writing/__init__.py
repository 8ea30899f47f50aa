"""From expressions and steps to Unicode, Markdown, LaTeX and HTML."""
