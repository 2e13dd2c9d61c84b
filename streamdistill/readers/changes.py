"""Noticing that a file is no longer the one that was fingerprinted."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from streamdistill.utils.errors import UserError
from streamdistill.utils.files import file_digest

T = TypeVar("T")

_CLOCK_STEP = 2 * 10**9  # nanoseconds within which the coarsest file systems give two writes one time


class Snapshot:
    """A file's digest, and its status from just before that was computed."""

    def __init__(self, path: Path) -> None:
        self.path, status = path, path.stat()
        self.size, self._modified, self._changed = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        self._fresh = time.time_ns() - status.st_ctime_ns < _CLOCK_STEP
        self.digest = file_digest(path)

    def check(self) -> None:
        """Raise a `UserError` if the file has changed. It is hashed again only if its status leaves that open."""
        try:
            status = self.path.stat()
            same = (status.st_size, status.st_mtime_ns) == (self.size, self._modified)
            # A writer can set the modification time back, but not the change time, which `chmod` moves too.
            if same and (self._fresh or status.st_ctime_ns != self._changed):
                same = file_digest(self.path) == self.digest
        except OSError:
            same = False
        if not same:
            raise UserError(f"{self.path} changed while it was being read; run again once nothing writes to it")


def read_unchanged(snapshots: list[Snapshot], read: Callable[[], Iterator[T]]) -> Iterator[T]:
    """Yield what `read` yields, and then raise a `UserError` if any of the files has changed."""
    failure = None
    try:
        yield from read()
    except UserError as error:  # a half-written file looks broken, and the change is then the cause to name
        failure = error
    for snapshot in snapshots:
        snapshot.check()
    if failure:
        raise failure
