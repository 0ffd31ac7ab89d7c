"""Ordered, bounded parallel maps. `Executor.map(buffersize=)` requires Python 3.14."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import TypeVar

from oddsift.errors import SetupError

T = TypeVar("T")
R = TypeVar("R")


def map_in_processes(
    function: Callable[[T], R], items: Iterable[T], process_count: int, max_pending: int
) -> Iterator[tuple[T, R]]:
    """Yield `(item, function(item))` in order, consuming at most `max_pending` items ahead."""
    context = multiprocessing.get_context("spawn")  # torch is not fork-safe.
    pool = ProcessPoolExecutor(process_count, context, _exit_with_parent)
    pending: deque[tuple[T, Future[R]]] = deque()

    def pop_oldest() -> tuple[T, R]:
        result = pending[0][1].result()
        return pending.popleft()[0], result

    try:
        for item in items:
            # A child that `submit` starts inherits the mask, so Ctrl-C can't interrupt its imports.
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                pending.append((item, pool.submit(function, item)))
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
            if len(pending) >= max_pending:
                yield pop_oldest()
        while pending:
            yield pop_oldest()
    except BrokenExecutor as error:
        location = f", at or soon after {pending[0][0]}" if pending else ""
        raise SetupError(f"a child process crashed or was killed{location}") from error
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_threads(
    function: Callable[[T], R], items: Iterable[T], pool: ThreadPoolExecutor, max_pending: int
) -> Iterator[R]:
    """Yield `function(item)` in order, consuming at most `max_pending` items ahead."""
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) >= max_pending or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _exit_with_parent() -> None:
    """Without this, the pool's processes would outlive a parent that is killed."""

    def wait_for_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()
