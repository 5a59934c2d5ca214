"""The classes that users call. Each method prepares, solves, infers and presents."""
