"""Turns a scenario into jobs, and their results into one record."""
