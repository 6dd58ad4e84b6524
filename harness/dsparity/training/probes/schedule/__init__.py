"""DeepCompile's graph scheduler and the passes that follow it, on made-up graphs and without a GPU."""
