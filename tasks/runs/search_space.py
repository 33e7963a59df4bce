"""The candidates of a hyperparameter search."""

import math
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tasks.runs.inputs import read_code_file, read_recipe
from vpp.errors import InputError
from vpp.models import ARCHITECTURES
from vpp.recipes import Network, Recipe, apply_overrides
from vpp.recipes.files import split_option_key
from vpp.recipes.settings import MAX_TRIALS
from vpp.recipes.suggestions import format_suggestion
from vpp.recipes.user_code import create_code_reader

MAX_CANDIDATES = 1000
MAX_SAMPLED_GRID_SIZE = 10**15  # scikit-learn indexes the grid with 64-bit integers


class Candidate(NamedTuple):
    """A point in the search space, and the recipe with those `changes` applied."""

    changes: dict[str, Any]
    recipe: Recipe


@dataclass(frozen=True)
class _Range:
    """A distribution on [low, high]: log-uniform if it spans a factor of ten, or else uniform."""

    low: float
    high: float
    is_integer: bool

    def rvs(self, random_state: np.random.RandomState) -> float:
        """Return one sample. scikit-learn calls this method by name."""
        end = self.high + self.is_integer  # integer samples are rounded down
        if self.low > 0 and round(self.high / self.low, 9) >= 10:
            value = math.exp(random_state.uniform(math.log(self.low), math.log(end)))
        else:
            value = random_state.uniform(self.low, end)
        if self.is_integer:
            return int(np.clip(math.floor(value), self.low, self.high))
        rounded = float(f"{value:.3g}")  # for a readable recipe file
        return rounded if self.low < rounded < self.high else value


def build_candidates(
    recipe: str, overrides: Mapping[str, Any], space: Mapping[str, Any], samples: int | None
) -> list[Candidate]:
    """Return every combination in `space`, or `samples` random ones, as validated recipes.

    Each is `recipe` with `overrides` and its combination applied. A value in `space` is a list
    of choices or, for a random search, a range as "LOW..HIGH".
    """
    if not space:
        raise InputError("search must name a hyperparameter, as in learning_rate=0.001,0.003.")
    if samples is not None and samples < 1:
        raise InputError(f"samples must be at least 1, but got {samples}.")
    axes = {key: _parse_axis(key, values, samples) for key, values in space.items()}
    base = read_recipe(recipe, None)
    read_code = create_code_reader(read_file=read_code_file)
    override_base = partial(apply_overrides, base, architectures=ARCHITECTURES, read_code=read_code)
    seed_count = override_base(overrides).seeds
    _check_search_size(axes, samples, len(base.networks) * seed_count)
    for key, axis in axes.items():
        if isinstance(axis, _Range) and axis.is_integer:
            for bound in (axis.low, axis.high):
                override_base({key: int(bound)})
    # Imported here, since scikit-learn would add a second to the start of every flow.
    from sklearn.model_selection import ParameterGrid, ParameterSampler

    points = ParameterSampler(axes, samples, random_state=0) if samples else ParameterGrid(axes)
    return [Candidate(point, override_base({**overrides, **point})) for point in points]


def _parse_axis(key: str, values: Any, samples: int | None) -> list[Any] | _Range:
    """Return `values` as a list of choices, or as a range of the type of the field `key`."""
    path, option = split_option_key(key)
    field = path.rpartition(".")[2]
    if key in Recipe.model_fields:
        raise InputError(f"{key} cannot be searched: it is not a hyperparameter. Use --set {key}=…")
    if field not in Network.model_fields:
        hint = format_suggestion(field, Network.model_fields)
        raise InputError(f"Unknown hyperparameter {field!r}. {hint}")
    if isinstance(values, list) and values:
        return values
    received = reprlib.repr(values)
    try:
        low, high = map(float, values.split("..") if isinstance(values, str) else ())
    except ValueError:
        raise InputError(f"{key}: expected a list or LOW..HIGH, but got {received}.") from None
    numeric_type = Network.get_numeric_type(field)
    if option:  # it has no declared type
        numeric_type = int if re.fullmatch(r"[-+]?\d+\.\.[-+]?\d+", values.strip()) else float
    if numeric_type is None:
        raise InputError(f"{key} is not numeric: expected a list, but got the range {received}.")
    if not 0 < high - low < math.inf:
        raise InputError(f"{key}: expected finite bounds with LOW < HIGH, but got {received}.")
    if numeric_type is int and not (low.is_integer() and high.is_integer()):
        raise InputError(f"{key}: expected integer bounds, but got {received}.")
    if samples is None:
        raise InputError(f"{key}: the range {received} requires samples (--samples N).")
    return _Range(low, high, numeric_type is int)


def _check_search_size(
    axes: Mapping[str, list[Any] | _Range], samples: int | None, trials_per_candidate: int
) -> None:
    """Raise an InputError if the search exceeds a limit, without enumerating its candidates."""
    candidate_count = samples or 0
    choices = [axis for axis in axes.values() if isinstance(axis, list)]
    if len(choices) == len(axes):
        grid_size = math.prod(map(len, choices))
        if grid_size > MAX_SAMPLED_GRID_SIZE:
            raise InputError(
                f"search: the grid's size is over the limit of {MAX_SAMPLED_GRID_SIZE:,}. "
                "Use ranges and samples."
            )
        candidate_count = min(grid_size, samples or grid_size)
    if candidate_count > MAX_CANDIDATES:
        raise InputError(
            f"search: {candidate_count:,} candidates is over the limit of {MAX_CANDIDATES:,}. "
            "Give fewer values or samples."
        )
    if (trial_count := candidate_count * trials_per_candidate) > MAX_TRIALS:
        raise InputError(
            f"search: candidates × networks × seeds is {trial_count:,} trials, "
            f"over the limit of {MAX_TRIALS:,}."
        )
