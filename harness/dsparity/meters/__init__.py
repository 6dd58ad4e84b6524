"""Time, traffic and memory of one rank."""
