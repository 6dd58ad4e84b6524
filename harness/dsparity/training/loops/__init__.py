"""Who calls forward, backward and step."""
