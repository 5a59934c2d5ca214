"""Labels, tables, records and sampling plans."""
