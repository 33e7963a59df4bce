"""Detection of duplicate breaths by content, whatever their ids, precision and length."""

import numpy as np

from vpp.data.breaths import Breaths

PREFIX_STEPS = 24  # steps that are compared, where both breaths have them
MIN_COMMON_STEPS = 12  # a shorter breath can only duplicate one of its own length

# Half a unit in the last decimal place, plus the float32 error of values up to 100. The wider
# tolerance applies only to rounded columns: distinct breaths with a closed valve can be that close.
_TOLERANCE = 0.5e-4 + 1e-5
_THREE_DECIMAL_TOLERANCE = 0.5e-3 + 1e-5
_PAIRS_PER_CHUNK = 100_000


def compute_fingerprints(breaths: Breaths) -> np.ndarray:
    """Return (breaths, 2, 1 + PREFIX_STEPS) float32 fingerprints, padded with NaN.

    Row 0 holds R and the first `time_step` values; row 1 holds C and the first `u_in` values.
    """
    rows = [
        np.column_stack([lung_value, breaths.pad_to_window(column, PREFIX_STEPS, np.nan)])
        for lung_value, column in [
            (breaths.resistance, breaths.time_step),
            (breaths.compliance, breaths.u_in),
        ]
    ]
    return np.stack(rows, axis=1, dtype=np.float32)


def group_duplicates(fingerprints: np.ndarray) -> np.ndarray:
    """Return (breaths,) group labels for `fingerprints`, equal for the copies of a breath.

    Two breaths are copies if their common steps agree to within rounding to 3 or more decimals.
    """
    # Imported here to keep scipy out of the start-up of commands that only predict.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    # Exact copies are collapsed first, since n of them would make n² candidate pairs.
    flat = np.ascontiguousarray(fingerprints).reshape(len(fingerprints), -1)
    _, unique_indices, inverse = np.unique(
        flat.view(f"V{flat[0].nbytes}").ravel(), return_index=True, return_inverse=True
    )
    unique = fingerprints[unique_indices]
    tree = KDTree(_project_fingerprints(unique))
    pairs = tree.query_pairs(_THREE_DECIMAL_TOLERANCE, p=np.inf, output_type="ndarray")
    edges = pairs[_verify_pairs(unique, pairs)]
    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(len(unique),) * 2)
    return connected_components(graph, directed=False)[1][inverse]


def find_duplicates(fingerprints: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return a (breaths,) mask of the `fingerprints` that have a copy in `reference`."""
    groups = group_duplicates(np.concatenate([fingerprints, reference]))
    return np.isin(groups[: len(fingerprints)], groups[len(fingerprints) :])


def _project_fingerprints(fingerprints: np.ndarray) -> np.ndarray:
    """Return (breaths, 4) points, few enough dimensions for a k-d tree to find candidate pairs.

    Each coordinate is a value or a mean, so it differs no more than the breaths' values do.
    """
    values = np.nan_to_num(fingerprints[..., : 1 + MIN_COMMON_STEPS], nan=-1).astype(np.float64)
    return np.hstack([values.mean(axis=2), values[..., -1]])


def _verify_pairs(fingerprints: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return a (pairs,) mask of the index `pairs` that agree at the coarser of their precisions."""
    thousandths = np.nan_to_num(fingerprints[..., 1:]) * 1000
    is_rounded = (np.abs(thousandths - np.rint(thousandths)) < 0.02).all(axis=2, keepdims=True)
    tolerance = np.where(is_rounded, _THREE_DECIMAL_TOLERANCE, _TOLERANCE)
    is_duplicate = np.empty(len(pairs), bool)
    for start in range(0, len(pairs), _PAIRS_PER_CHUNK):
        chunk = slice(start, start + _PAIRS_PER_CHUNK)
        first, second = pairs[chunk].T
        difference = np.abs(fingerprints[first] - fingerprints[second])  # NaN past either's end
        differs = difference > np.maximum(tolerance[first], tolerance[second])
        is_duplicate[chunk] = ~differs.any(axis=(1, 2))
    return is_duplicate
