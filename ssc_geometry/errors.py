"""The two failures that a user is meant to see, each as one message."""


class InputError(ValueError):
    """Bad input or usage. The command exits with 2."""


class CheckError(RuntimeError):
    """A check ran and failed. The command exits with 1."""
