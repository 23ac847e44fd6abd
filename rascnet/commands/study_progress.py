"""The progress of a study: a bar on a terminal, and otherwise lines for a log."""

import contextlib
import sys
import time
from collections.abc import Iterator

import click

from rascnet.study.runs import StudyProgress

_LINE_COUNT = 10
_MAX_INTERVAL_S = 30


@contextlib.contextmanager
def show_study_progress() -> Iterator[StudyProgress]:
    if not sys.stderr.isatty():
        yield ProgressLines().report_progress
        return
    from rich import progress
    from rich.console import Console

    columns = progress.SpinnerColumn(), progress.BarColumn(), "{task.description}"
    with progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda finished_count, known_count, fraction_sum: bar.update(
            task,
            completed=finished_count + fraction_sum,
            total=known_count + 1e-9,  # A full bar stops its timer, but a search adds runs.
            description=f"{finished_count:,} of {known_count:,} runs",
        )


class ProgressLines:
    """Prints a line to stderr after each tenth of the runs, and after `_MAX_INTERVAL_S` of none."""

    def __init__(self) -> None:
        self._start_s = self._printed_s = time.monotonic()
        self._printed_count: int | None = None

    def report_progress(self, finished_count: int, known_count: int, fraction_sum: float) -> None:
        now_s = time.monotonic()
        if self._printed_count is None:  # The first call counts the runs in the cache.
            self._printed_count = finished_count
        new_count = finished_count - self._printed_count
        is_step = new_count * _LINE_COUNT >= known_count or finished_count == known_count
        if (new_count and is_step) or now_s - self._printed_s >= _MAX_INTERVAL_S:
            self._printed_count, self._printed_s = finished_count, now_s
            fraction = (finished_count + fraction_sum) / known_count
            counts = f"{finished_count:,} of {known_count:,} runs"
            click.echo(f"{counts} ({fraction:.0%}) after {now_s - self._start_s:,.0f} s", err=True)
