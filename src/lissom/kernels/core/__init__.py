"""What every kernel generator works with: a context, views, a sink and the arithmetic of its epilogue."""
