"""Users' functions, captured as data."""
