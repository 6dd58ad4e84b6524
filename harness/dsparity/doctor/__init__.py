"""What will run on this machine, what will be skipped, and how to fix each."""
