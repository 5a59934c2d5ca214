"""The public objects: they validate, label, pick the route, raise and warn."""
