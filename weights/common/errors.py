"""Failures that a person can act on. Each message names the cause and the next step."""


class GlasschatError(Exception):
    """The base of every error that is shown as a message and not as a traceback."""


class CheckpointError(GlasschatError):
    """A model could not be found, downloaded or read."""


class UsageError(GlasschatError, ValueError):
    """A setting or a prompt that cannot be used as given."""


def quoted(name: object) -> str:
    """For a message: as `repr` has it, but with the backslashes of a Windows path left single."""
    return repr(name).replace("\\\\", "\\")
