"""Splitting the rows of a batch among threads, for work that releases the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise


class RowThreadPool:
    def __init__(self, thread_count: int, min_rows_per_thread: int = 1) -> None:
        self._thread_count, self._min_rows_per_thread = thread_count, min_rows_per_thread
        self._executor = ThreadPoolExecutor(thread_count, "rows")  # starts its threads on first use

    def __call__(self, function: Callable[[slice], object], row_count: int) -> None:
        """Call `function` on slices that cover the rows. The calling thread takes the first slice."""
        if (count := min(self._thread_count, row_count // self._min_rows_per_thread)) < 2:
            function(slice(0, row_count))
            return
        first, *others = (slice(*ends) for ends in pairwise(row_count * index // count for index in range(count + 1)))
        futures = [self._executor.submit(function, rows) for rows in others]
        try:
            function(first)
        finally:
            wait(futures)
        for future in futures:
            future.result()
