"""The errors that users are meant to read. Each message names the input and the cause."""


class YoloDeployError(Exception):
    """Base of every error that this package raises on purpose."""

    exit_status = 2


class InputError(YoloDeployError, ValueError):
    """A file, argument or picture cannot be used."""


class UnavailableError(InputError):
    """This machine or runtime cannot do what was asked; `runtime="auto"` tries the next one."""


class CheckError(YoloDeployError, RuntimeError):
    """A result was computed and found wrong."""

    exit_status = 1


def first_line(error: BaseException) -> str:
    """The part of another library's error that fits in a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
