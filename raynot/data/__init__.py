"""Users' files and built-in problems, read into rows of numbers."""
