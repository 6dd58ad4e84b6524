"""A user's config file and model, turned into a scenario."""
