"""Progress bars, shown on a terminal and nowhere else."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Update: TypeAlias = Callable[[str, float, float | None], None]
"""Takes a title, the amount done, and the total if it is known."""


@contextmanager
def progress_bar() -> Iterator[Update]:
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
    with progress.Progress(
        *columns,
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda title, done, total: bar.update(
            task, description=title, completed=done, total=total
        )


def track(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    with progress_bar() as update:
        for done, item in enumerate(items):
            update(title, done, total)
            yield item
