"""Match shards of breaths on a thread pool, for `vpp match` and `vpp.match`."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from vpp import matcher
from vpp.data.breaths import Breaths
from vpp.matcher import Matches, Method

CHUNK_BREATH_COUNT = 125  # small enough that one shard occupies every core
GUIDED_CHUNK_BREATH_COUNT = 1000  # larger, since only the incomplete breaths are searched


def match_shards(
    shards: Iterable[Breaths], prior: np.ndarray | None = None
) -> Iterator[tuple[Breaths, Matches]]:
    """Yield each of `shards` with its matches: the blind ones, and those that `prior` adds.

    `prior` holds a predicted pressure for each row of the file, in the file's order. The kernels
    release the GIL, so threads match one shard while the caller writes the previous shard and
    reads the next.
    """

    def match_chunk(shard: Breaths, start: int) -> Matches:
        chunk = shard.take(slice(start, start + CHUNK_BREATH_COUNT)).without_pressure()
        matches = matcher.match_blind(chunk)
        return matches if prior is None else matcher.match_guided(chunk, matches, prior[chunk.row])

    def collect_oldest_shard() -> tuple[Breaths, Matches]:
        shard, futures = pending.pop(0)
        return shard, Matches.concatenate([future.result() for future in futures])

    pending: list[tuple[Breaths, list[Future[Matches]]]] = []
    pool = ThreadPoolExecutor(pa.cpu_count())
    try:
        for shard in shards:
            starts = range(0, len(shard), CHUNK_BREATH_COUNT)
            pending.append((shard, [pool.submit(match_chunk, shard, start) for start in starts]))
            if len(pending) > 1:
                yield collect_oldest_shard()
        if pending:
            yield collect_oldest_shard()
    finally:
        pool.shutdown(cancel_futures=True)


def match_near_prior(breaths: Breaths, matches: Matches, prior: np.ndarray) -> Matches:
    """Return the result of `match_guided` for the (rows,) `prior`, computed on every core."""

    def match_chunk(start: int) -> Matches:
        chunk = slice(start, start + GUIDED_CHUNK_BREATH_COUNT)
        chunk_prior = prior[breaths.get_row_indices(chunk)]
        return matcher.match_guided(breaths.take(chunk), matches.take(chunk), chunk_prior)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        starts = range(0, len(breaths), GUIDED_CHUNK_BREATH_COUNT)
        return Matches.concatenate(list(pool.map(match_chunk, starts)))


def get_match_columns(matches: Matches) -> dict[str, np.ndarray | pa.Array]:
    """Return the (rows,) output columns: pressure, method label and controller parameters."""
    return {
        "pressure": matches.pressure,
        "method": get_method_column(matches.method),
        "kp": matches.repeat_per_step(matches.kp),
        "ki": matches.repeat_per_step(matches.ki),
        "target": matches.repeat_per_step(matches.target),
    }


def get_method_column(method: np.ndarray) -> pa.Array:
    """Return the label of each `Method` code in `method`, and null where it is unmatched."""
    labels = [get_method_label(code) for code in range(max(Method) + 1)]
    return pa.array(labels).take(pa.array(method, mask=method == Method.NONE))


def get_method_label(code: int) -> str:
    return Method(code).name.lower()
