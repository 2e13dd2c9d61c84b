"""Errors that are reported as one message, with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Input that the user can fix. The message names the thing, the cause and the way out."""


class RunError(Exception):
    """A run that had started cannot go on."""


class RankError(RunError):
    """A failure that only this rank knows of."""


class Stopped(Exception):
    """A run was asked to stop before its last step, and has shut down cleanly."""


class RanksRefused(UserError):
    """Ranks that this process launched met a `UserError`, and have printed it."""


def first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, or its type's name if it has none."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextmanager
def about(thing: str, joint: str = ": ") -> Iterator[None]:
    """Name the thing that any `UserError` within is about."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{thing}{joint}{error}") from None
