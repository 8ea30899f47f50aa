"""Summaries, plots and reports."""
