"""Load ahead of the consumer, on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from halocline.runtime.environment import get_worker_count

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")


def prefetch(
    load: Callable[[Item], Loaded], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[Loaded]:
    """Like `map`, in order, with at most one result waiting per thread. Pillow decodes without the GIL."""
    thread_count = thread_count or get_worker_count()
    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[Loaded]] = deque()
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def load_batches(load: Callable[[Item], Loaded], batches: Iterable[list[Item]], ahead: bool) -> Iterator[list[Loaded]]:
    """Apply `load` to each item of each batch, in order.

    Set `ahead` when a GPU computes, to load later batches meanwhile. On the CPU, a decoding thread that preempts one
    of torch's threads stalls them all, so each batch is loaded on demand, on every core.
    """
    if ahead:
        return prefetch(lambda batch: list(map(load, batch)), batches)
    return (list(prefetch(load, batch)) for batch in batches)
