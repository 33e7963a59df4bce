"""Control of torch's intra-op threads, whose overhead exceeds their gain on small batches."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def use_one_thread() -> Iterator[int]:
    """Limit torch to one thread inside the block, and yield the previous thread count."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield thread_count
    finally:
        torch.set_num_threads(thread_count)


def map_on_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function(item)` for each of `items`, in order, on torch's thread count of workers.

    Each worker runs torch with one thread.
    """
    with use_one_thread() as thread_count:
        if min(thread_count, len(items)) <= 1:
            return list(map(function, items))
        with ThreadPoolExecutor(
            thread_count, initializer=torch.set_num_threads, initargs=(1,)
        ) as pool:
            return list(pool.map(function, items))
