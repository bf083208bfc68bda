"""Sharing the cores and the engine between callers, the most urgent first."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import PriorityQueue
from typing import Any

Rank = tuple[int, ...]  # the lower goes first


class RankedPool:
    """Threads that take the waiting task of the lowest rank, and of those the oldest."""

    def __init__(self, threads: int, niceness: int = 0) -> None:
        """On Linux `niceness` is that of these threads, and of the threads and processes that they start."""
        self.threads = threads
        self.niceness = niceness
        self._executor = ThreadPoolExecutor(threads, initializer=os.nice, initargs=(niceness,))
        self._waiting: PriorityQueue[tuple[Rank, int, Future[Any], Callable[[], Any]]] = PriorityQueue()
        self._arrivals = itertools.count()

    def submit[T](self, rank: Rank, task: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._waiting.put((rank, next(self._arrivals), future, task))
        self._executor.submit(self._run_next)
        return future

    def close(self) -> None:
        """Drops what has not begun, and does not wait for the rest."""
        self._executor.shutdown(wait=False, cancel_futures=True)
        for _, _, future, _ in list(self._waiting.queue):
            future.cancel()

    def _run_next(self) -> None:
        _, _, future, task = self._waiting.get()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)


def ahead[T](items: Iterable[T], budget: int, get_cost: Callable[[T], int] = lambda _: 1) -> Iterator[T]:
    """The same items, drawn early so that work on them starts, while those not given out cost at most `budget`."""
    drawn: deque[T] = deque()
    cost = 0
    for item in items:
        drawn.append(item)
        cost += get_cost(item)
        while cost > budget:
            cost -= get_cost(drawn[0])
            yield drawn.popleft()
    while drawn:
        yield drawn.popleft()
