"""The vocabulary: scenario, measurement, verdict, and their stored form."""
