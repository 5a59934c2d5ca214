"""Solve a problem for any tables: on all their cells, or on a working set."""
