"""Report progress with an ETA: a bar on a terminal, plain lines elsewhere."""

import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from time import monotonic
from typing import TypeVar

Item = TypeVar("Item")
LOG_INTERVAL_SECONDS = 15
# The window must span several steps, and one step of a large detector on a CPU can take half a minute.
SPEED_WINDOW_SECONDS = 300


def track_progress(
    items: Iterable[Item], total: int, title: str, status: Callable[[], str] = str, initial: int = 0
) -> Iterator[Item]:
    """Yield `items`, reporting how many of `total` are complete.

    Args:
        items: The remaining items.
        total: The item count, including `initial`.
        title: The name of the task.
        status: Returns text to append to each report.
        initial: How many items were complete before `items`, as in a resumed run.
    """
    track = _track_with_bar if sys.stdout.isatty() else _track_with_lines
    return track(items, total, title, status, initial)


def _track_with_bar(
    items: Iterable[Item], total: int, title: str, status: Callable[[], str], initial: int
) -> Iterator[Item]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    title_column = TextColumn("{task.description}", markup=False)
    status_column = TextColumn("{task.fields[status]}", markup=False)
    columns = title_column, BarColumn(24), MofNCompleteColumn(), "ETA", TimeRemainingColumn(), status_column
    with Progress(*columns, refresh_per_second=2, speed_estimate_period=SPEED_WINDOW_SECONDS) as progress:
        task = progress.add_task(title, total=total, completed=initial, status="")
        for item in items:
            yield item
            progress.update(task, advance=1, status=status())


def _track_with_lines(
    items: Iterable[Item], total: int, title: str, status: Callable[[], str], initial: int
) -> Iterator[Item]:
    start_time = last_log_time = monotonic()
    for completed, item in enumerate(items, initial + 1):
        yield item
        now = monotonic()
        if now - last_log_time >= LOG_INTERVAL_SECONDS or completed == total:
            last_log_time = now
            seconds_per_item = (now - start_time) / (completed - initial)
            elapsed = timedelta(seconds=round(now - start_time))
            remaining = timedelta(seconds=round(seconds_per_item * max(0, total - completed)))
            print(f"{title}: {completed}/{total} in {elapsed}, ETA {remaining} {status()}".rstrip(), flush=True)
