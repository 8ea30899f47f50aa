"""Sharing tasks among the processor's cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from thetahat.errors import ThetahatError

Task = TypeVar("Task")


def thread_count() -> int:
    setting = os.environ.get("THETAHAT_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ThetahatError(f"THETAHAT_THREADS is {setting!r}. Set it to a whole number from 1 up, or unset it.")
    return int(setting)


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork, so each process has its own."""
    return ThreadPoolExecutor(threads, thread_name_prefix="thetahat")


def share(tasks: Iterable[Task], worker: Callable[[Iterator[Task]], Iterable[object]]) -> None:
    """Runs the worker in several threads, this one included, on tasks from one queue.

    The worker yields wherever it can be stopped, as it is by Ctrl-C or by an error in this thread.
    """
    queue, stopped = deque(tasks), False

    def take() -> Iterator[Task]:
        while True:
            try:
                yield queue.popleft()
            except IndexError:
                return

    def work() -> None:
        for _ in worker(take()):
            if stopped:
                return

    others = thread_count() - 1
    helpers = []
    try:
        for _ in range(min(others, len(queue) - 1)):
            helpers.append(_pool(os.getpid(), others).submit(work))
        work()
        for helper in helpers:
            if not helper.cancel():  # the pool may be busy with another thread's fit
                helper.result()
    finally:
        stopped = True
