"""Errors that the user can fix."""


class LupiError(Exception):
    """Bad input. The message names the variable, column or file, and the way out."""
