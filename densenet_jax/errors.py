"""The error that reports a user's mistake."""


class UserError(ValueError):
    """Bad input or settings. The message is one line that names the cause and the mend."""
