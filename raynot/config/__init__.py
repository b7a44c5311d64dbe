"""Settings: their schema, their defaults, and the YAML and dotted names that carry them."""
