"""The scores of a hyperparameter search's candidates, and their ranking."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import BaseModel

from tasks.runs.search_space import Candidate
from vpp.errors import RunError


class TrialCurve(NamedTuple):
    validation_mae: list[float]  # for each completed epoch; empty if the trial failed
    planned_epoch_count: int


class CandidateScore(BaseModel):
    """The field names are `--json` keys."""

    settings: dict[str, Any]  # the candidate's hyperparameters
    validation_mae: float | None  # the mean of its trials' last MAEs; None if a trial failed
    trials: int
    finished: int  # the number of its trials that completed every epoch


class SearchResult(BaseModel):
    recipe: str  # the path of the best candidate's recipe
    ranking: list[CandidateScore]


def rank_candidates(
    candidates: Sequence[Candidate], curves: Sequence[Sequence[TrialCurve]]
) -> list[tuple[Candidate, CandidateScore]]:
    """Return `candidates` with their scores, best first. `curves` has each candidate's trials.

    The lowest mean validation MAE ranks first, among candidates with a trial that completed every
    epoch. Raises RunError if every candidate has a failed trial.
    """
    scored = [
        (candidate, _score_candidate(candidate, candidate_curves))
        for candidate, candidate_curves in zip(candidates, curves, strict=True)
    ]
    if all(score.validation_mae is None for _, score in scored):
        raise RunError(
            f"Cannot select a recipe: each of the {len(scored)} candidates has a failed trial."
        )
    return sorted(scored, key=lambda pair: _get_sort_key(pair[1]))


def _score_candidate(candidate: Candidate, curves: Sequence[TrialCurve]) -> CandidateScore:
    has_failure = not all(curve.validation_mae for curve in curves)
    return CandidateScore(
        settings=candidate.changes,
        validation_mae=None if has_failure else fmean(curve.validation_mae[-1] for curve in curves),
        trials=len(curves),
        finished=sum(len(curve.validation_mae) == curve.planned_epoch_count for curve in curves),
    )


def _get_sort_key(score: CandidateScore) -> tuple[bool, bool, float]:
    return score.validation_mae is None, not score.finished, score.validation_mae or math.inf
