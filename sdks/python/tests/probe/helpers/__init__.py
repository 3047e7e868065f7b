"""A package of the author's, which is imported only at run time."""
