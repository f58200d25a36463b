"""The exception type for user-facing errors."""


class SkysweepError(Exception):
    """Invalid input or a failure of the environment. The message is one line with the cause and a hint."""
