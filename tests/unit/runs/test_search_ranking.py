"""The ranking of a search's candidates from their trials' validation curves."""

import pytest

from tasks.runs.search_ranking import TrialCurve, rank_candidates
from tasks.runs.search_space import build_candidates
from vpp.errors import RunError

EPOCH_COUNT = 2


def rank_widths(maes_by_width):
    """Return the scores, best first, of candidates with one list of MAEs for each trial."""
    candidates = build_candidates("quick", {}, {"width": list(maes_by_width)}, None)
    curves = [
        [TrialCurve(maes, EPOCH_COUNT) for maes in trials] for trials in maes_by_width.values()
    ]
    return [score for _, score in rank_candidates(candidates, curves)]


def test_ranking_uses_mean_of_last_maes():
    scores = rank_widths({8: [[9, 1], [9, 5]], 16: [[9, 2], [1, 3]]})
    assert [(score.settings, score.validation_mae) for score in scores] == [
        ({"width": 16}, 2.5),
        ({"width": 8}, 3),
    ]


def test_ranking_orders_finished_then_early_stopped_then_failed():
    scores = rank_widths({8: [[0.1, 0.1], []], 16: [[0.2], [0.2]], 32: [[9, 5], [7]]})
    assert [(score.validation_mae, score.finished) for score in scores] == [
        (6, 1),
        (0.2, 0),
        (None, 1),
    ]


def test_ranking_raises_when_every_candidate_fails():
    with pytest.raises(RunError, match="each of the 2 candidates has a failed trial"):
        rank_widths({8: [[]], 16: [[1, 1], []]})
