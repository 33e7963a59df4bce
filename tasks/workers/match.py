"""Run the blind matcher on one shard."""

from tasks.storage.cache import Shards
from vpp.data.breaths import Breaths
from vpp.matcher.matches import Matches


def describe_matcher_compilation() -> str | None:
    from vpp.matcher import describe_compilation

    return describe_compilation()


def match_shard(breaths: Shards[Breaths], output: Shards[Matches], shard_index: int) -> None:
    from vpp.matcher import match_blind  # imports numba, which the driver does not need

    output.save(shard_index, match_blind(breaths.load(shard_index).without_pressure()))
