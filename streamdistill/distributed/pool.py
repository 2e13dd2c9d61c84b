"""Applying one function to a stream of items in child processes, with the results in order."""

import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain, islice
from multiprocessing.connection import Connection, Pipe
from typing import TypeVar

from streamdistill.distributed.processes import child_process
from streamdistill.utils.errors import RunError, UserError

T = TypeVar("T")
U = TypeVar("U")

_FEW_ITEMS = 16  # fewer are done here, in less time than the processes would take to start
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def map_in_processes(function: Callable[[T], U], items: Iterator[T], processes: int) -> Generator[U, None, None]:
    """Yield `function(item)` for each item. Only two items for each process are in memory at once.

    The function is pickled once for each process, so it may carry much, such as a tokenizer.
    """
    first = [*islice(items, _FEW_ITEMS)]
    if processes == 1 or len(first) < _FEW_ITEMS:
        yield from map(function, chain(first, items))
        return

    pickled, own = pickle.dumps(function), threading.local()

    def call(item: T) -> U:
        """Each thread starts a child, and then only waits for it."""
        try:
            if not hasattr(own, "child"):
                own.child = _start(children)
                own.child.send_bytes(pickled)
            own.child.send(item)
            result = own.child.recv()
        except (EOFError, ConnectionError):
            raise RunError("a process that read the text has ended; if memory ran out, give it fewer cores") from None
        if isinstance(result, UserError):
            raise result
        return result

    with ExitStack() as children:
        threads, running = ThreadPoolExecutor(processes), deque[Future[U]]()
        try:
            for item in chain(first, items):
                running.append(threads.submit(call, item))
                if len(running) > 2 * processes:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            threads.shutdown(cancel_futures=True)


def _start(stack: ExitStack) -> Connection:
    ours, theirs = Pipe()
    with closing(theirs):
        descriptor = theirs.fileno()
        child = child_process(__name__, descriptor, environment=os.environ | _ONE_THREAD, pass_fds=[descriptor])
        stack.enter_context(child)
    return stack.enter_context(closing(ours))


def _serve(parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        function = parent.recv()
        while True:
            try:
                result = function(parent.recv())
            except UserError as error:
                result = error
            parent.send(result)
    except (EOFError, ConnectionError):
        return  # the parent is gone, however it ended


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
