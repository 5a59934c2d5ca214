"""A fit as text, HTML or a data frame."""
