"""What happens to a model around its steps: it is built, loaded, unfrozen, joined to another, and saved."""
