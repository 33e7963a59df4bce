"""A trivial numba kernel, in a module that a subprocess can import cheaply."""

from vpp.matcher import jit


@jit.register_function
def _increment(value):
    return value + 1


def _increment_twice(value):
    return _increment(_increment(value))


def count_cache_hits():
    """Run the kernel through a new dispatcher. Return 1 if it came from the disk cache, else 0."""
    kernel = jit.compile_kernel(_increment_twice)
    assert kernel(1) == 3
    return kernel.stats.cache_hits.total()
