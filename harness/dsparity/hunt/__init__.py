"""Searches for defects that no scenario was written for: draws trainings, and shrinks and sorts those that fail."""
