"""Users' functions: capture them as data, notice when they change, and learn their form."""
