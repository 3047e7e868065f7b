"""A handler's own package, which is imported only at run time."""
