"""Progress on a terminal, or as plain lines in a log."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from streamdistill.utils.progress import Progress
from streamdistill.utils.units import clock

_SECONDS_BETWEEN_LINES = 10


class _Console(Console):
    """Falls silent when its reader is gone or its disk is full. Ctrl-C ends `tee` too, and the run must still save."""

    def print(self, *objects: Any, **options: Any) -> None:
        try:
            super().print(*objects, **options)
        except OSError:
            self.on_broken_pipe()

    def on_broken_pipe(self) -> None:
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())  # or the last flush, at exit, would fail too


def make_console(stderr: bool = False) -> Console:
    """Users' text stays text: nothing in it is read as markup. A log file is not wrapped at 80 columns."""
    console = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = 200
    return console


def printable(text: str) -> str:
    """With control characters spelt out, so that a name in a user's file cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


class TerminalProgress(Progress):
    def __init__(self) -> None:
        self.console = make_console()
        self._recent: deque[tuple[int, float]] = deque(maxlen=50)  # tokens and seconds of the last steps
        self._live: bars.Progress | None = None
        self._last_line = float("-inf")

    def note(self, message: str) -> None:
        self.console.print(printable(message), soft_wrap=True)

    def status(self, message: str) -> None:
        self._show(printable(message), None, None)

    @contextmanager
    def task(self, name: str, total: float) -> Iterator[Callable[[float], None]]:
        started = self._last_line = time.monotonic()
        if self.console.is_terminal:
            with self._bar(bars.TaskProgressColumn(), bars.TimeRemainingColumn()) as bar:
                task = bar.add_task(name, total=total)
                yield lambda done: bar.update(task, completed=done)
        else:
            self.note(f"{name}…")
            yield lambda done: self._now_and_then(f"{name}: {done / total:.0%}")
        self.note(f"{name}: done in {clock(time.monotonic() - started)}")

    def step(self, record: Mapping[str, Any], steps: int) -> None:
        first, last = not self._recent, record["step"] == steps
        self._recent.append((record["tokens"], record["seconds"]))
        tokens, seconds = map(sum, zip(*self._recent, strict=True))
        left = (steps - record["step"]) * seconds / len(self._recent)
        terms = {name: record.get(f"{name}_loss") for name in ("tlm", "contrastive", "sentence")}
        of_pairs = "".join(f"{name} {loss:.3f}  " for name, loss in terms.items() if loss is not None)
        line = (
            f"step {record['step']:,}/{steps:,}  loss {record['loss']:.3f}  kd {record['kd_loss']:.3f}  "
            f"mlm {record['mlm_loss']:.3f}  λ {record['lambda']:.2f}  {of_pairs}"
            f"{tokens / seconds:,.0f} tokens/s  {clock(left)} left"
        )
        if last:
            self.close()
            self.note(line)
        else:
            self._show(line, record["step"], steps, force=first)

    def validation(self, record: Mapping[str, Any]) -> None:
        for language, scores in record["validation"].items():
            taught = "teacher_loss" in scores
            loss = f"teacher {scores['teacher_loss']:.3f}, " if taught else ""
            accuracy = f" (teacher {scores['teacher_accuracy']:.1%})" if taught else ""
            self.note(
                f"validation at step {record['step']:,}, {language}: loss {scores['loss']:.3f} "
                f"({loss}token frequencies {scores['frequency_loss']:.3f}), accuracy {scores['accuracy']:.1%}{accuracy}"
            )
        for direction, scores in record.get("retrieval", {}).items():
            start = f" (at the start {scores['start_p_at_1']:.1%})" if "start_p_at_1" in scores else ""
            self.note(
                f"validation at step {record['step']:,}, retrieval {direction}: P@1 {scores['p_at_1']:.1%}{start}, "
                f"MRR {scores['mrr']:.1%}"
            )

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    def _show(self, line: str, done: int | None, total: int | None, force: bool = False) -> None:
        if not self.console.is_terminal:
            self._now_and_then(line, force)
            return
        if self._live is None:
            self._live = self._bar()
            self._live.add_task(line, total=total)
            self._live.start()
        self._live.update(self._live.task_ids[0], description=line, completed=done)

    def _bar(self, *columns: bars.ProgressColumn) -> bars.Progress:
        text = bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
        return bars.Progress(text, bars.BarColumn(bar_width=20), *columns, console=self.console, transient=True)

    def _now_and_then(self, line: str, force: bool = False) -> None:
        if force or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.note(line)


@contextmanager
def terminal_progress() -> Iterator[TerminalProgress]:
    """For a command that loads models. The libraries' load reports and retry notices are dropped meanwhile."""
    from huggingface_hub.utils import logging as hub_logging
    from transformers.utils import logging as transformers_logging

    os.environ.setdefault("DATASETS_VERBOSITY", "error")
    hub_logging.set_verbosity_error()
    transformers_logging.set_verbosity_error()
    for name in ("DeepSpeed", "torch._inductor.ir"):  # the compiler warns of operators that it leaves to PyTorch
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
    # Loading and saving weights take a moment. Downloads have bars of their own, and keep them.
    transformers_logging.set_tqdm_hook(lambda factory, args, options: factory(*args, **options | {"disable": True}))
    progress = TerminalProgress()
    try:
        yield progress
    finally:
        progress.close()
