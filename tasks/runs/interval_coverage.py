"""The coverage of a run's prediction intervals, cached so that a repeated run fits nothing."""

from pydantic import TypeAdapter

from tasks.runs.results import PredictedBreaths
from tasks.storage import StoragePath
from tasks.storage.cache import CacheEntry
from tasks.storage.source_snapshot import get_code_version
from vpp.evaluation.interval_coverage import IntervalCoverage, cross_validate_intervals

_FILE_NAME = "interval_coverage.json"
_ADAPTER: TypeAdapter[IntervalCoverage | None] = TypeAdapter(IntervalCoverage | None)


def get_interval_coverage(
    store: StoragePath, out_of_fold: CacheEntry, train: PredictedBreaths
) -> IntervalCoverage | None:
    """Return the cross-fitted coverage for `train`, whose prediction is in `out_of_fold`."""
    entry = CacheEntry.from_inputs(
        store, "predictions", out_of_fold.key, "interval coverage", get_code_version()
    )
    if not entry.try_reuse():
        with entry.write_file(_FILE_NAME) as path:
            path.write_bytes(_ADAPTER.dump_json(cross_validate_intervals(*train)))
        entry.mark_finished()
    with (entry.directory / _FILE_NAME).open_local_file() as path:
        return _ADAPTER.validate_json(path.read_bytes())
