"""Commands and their display: the only code that prints."""
