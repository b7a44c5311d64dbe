"""The error that users can mend themselves."""


class InputError(ValueError):
    """Bad data or settings. The message names the cause; the command line exits with 2."""
