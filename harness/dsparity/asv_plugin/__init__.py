"""What asv needs to run the suite: repository, environment, machine, encoding and publisher."""
