"""Read a table from a file, and write a result to one."""
