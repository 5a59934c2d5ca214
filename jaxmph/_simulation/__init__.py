"""A source of tables, a fit of each, and a reduction: bootstraps and studies."""
