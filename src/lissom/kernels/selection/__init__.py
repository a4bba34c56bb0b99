"""Operators that pick out indices, and so define a size: first the count is measured, then the results are written."""
