"""Read and validate a run's recipe and datasets. None of this needs a server."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from tasks.progress import logger
from tasks.runs.holdout import Holdout, prepare_holdout
from tasks.storage import StoragePath, resolve_storage_path
from tasks.storage.datasets import Dataset, open_competition_files, store_file, store_simulated
from tasks.storage.user_files import open_input_file
from vpp.data.validation import validate_breaths
from vpp.errors import InputError
from vpp.models import ARCHITECTURES
from vpp.recipes import Recipe, load_recipe
from vpp.training.folds import describe_fold_leakage
from vpp.training.preparation import apply_fold_column, describe_unused_options, prepare_recipe
from vpp.user_code import read_local_file

DEMO_BREATH_COUNT = 400
SIZE_KEYS = ("folds", "seeds", "epochs")  # the recipe keys that have a parameter of their own


class InputSources(NamedTuple):
    """The paths or URIs of a run's input files, or `demo` for simulated breaths."""

    train: str | None = None
    test: str | None = None
    data: str | None = None
    demo: bool = False
    holdout: str | None = None

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        return cls(**{name: parameters[name] for name in cls._fields if name in parameters})

    def validate(self) -> None:
        files = [file for file in (self.train, self.test, self.data, self.holdout) if file]
        if self.demo and files:
            raise InputError(f"`demo` simulates its breaths and takes no files; got {files[0]}.")
        if not (self.train or self.data or self.demo):
            raise InputError(
                "No data was named. Pass `train` (and `test`), or `data`: a directory or zip "
                "archive that holds both. For simulated breaths, pass `demo`."
            )


class RunInputs(NamedTuple):
    train: Dataset
    test: Dataset | None
    demo: bool
    holdout: Holdout | None = None

    @property
    def pseudo_label_source(self) -> Dataset | None:
        """The test breaths whose matches a network may be trained on."""
        return self.holdout.remaining_test if self.holdout else self.test

    @property
    def datasets_by_role(self) -> dict[str, Dataset | None]:
        holdout = self.holdout.dataset if self.holdout else None
        return {"training": self.train, "test": self.test, "holdout": holdout}

    def map_datasets(self, function: Callable[[Dataset], Dataset]) -> Self:
        """Return these inputs with each dataset replaced by the result of `function`."""
        train, test, holdout = function(self.train), self.test and function(self.test), self.holdout
        if holdout:
            remaining_test = holdout.remaining_test and function(holdout.remaining_test)
            holdout = Holdout(function(holdout.dataset), remaining_test, holdout.warnings)
        return self._replace(train=train, test=test, holdout=holdout)


def collect_overrides(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the recipe overrides in a flow's `parameters`: `set`, SIZE_KEYS and `no_match`."""
    sizes = {key: parameters[key] for key in SIZE_KEYS if parameters.get(key) is not None}
    matching = {"match": False} if parameters.get("no_match") else {}
    return (parameters["set"] or {}) | sizes | matching


def read_recipe(recipe: str, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Return `recipe` (a built-in name, a path or an s3:// URI) with `overrides` applied."""
    load_file = partial(load_recipe, architectures=ARCHITECTURES, read_file=read_code_file)
    if "://" not in recipe:
        return load_file(recipe, overrides)
    with open_input_file(recipe) as path:
        return load_file(str(path), overrides, directory=recipe.rpartition("/")[0])


def read_code_file(path: str) -> bytes | None:
    """Return the content of the file at `path`, which may be an s3:// URI, or None if absent."""
    if "://" not in path:
        return read_local_file(path)
    if not (file := resolve_storage_path(path)).exists():
        return None
    with file.open_local_file() as local_path:
        return local_path.read_bytes()


def prepare_recipes(recipes: Sequence[Recipe], train: Dataset) -> list[Recipe]:
    """Return `recipes`, which differ only in their networks, with the fold count of `train`.

    Each combination of users' networks and features runs once on a few of its breaths.
    """
    first = recipes[0]
    warnings = []
    if first.extra_columns or first.fold_column or any(r.has_user_code for r in recipes):
        breaths = train.shards.load_all()
        by_code = {str([n.references for n in r.networks]): r for r in reversed(recipes)}
        for recipe in by_code.values():
            prepare_recipe(recipe, breaths)
        recipes = [apply_fold_column(recipe, breaths) for recipe in recipes]
        warnings = describe_fold_leakage(breaths)
    for message in warnings + describe_unused_options(first):
        logger.warning(f"Warning: {message}")
    return list(recipes)


def read_inputs(store: StoragePath, sources: InputSources, recipe: Recipe) -> RunInputs:
    """Return `sources` as datasets in `store`. Raise InputError unless `recipe` can use them."""
    sources.validate()
    train, test = _read_datasets(store, sources, recipe)
    scored_count = train.read_scored_breath_count()
    if scored_count < (fold_count := 2 if recipe.fold_column else recipe.folds):
        raise InputError(
            f"{train.name}, column breath_id: expected at least {fold_count} breaths for "
            f"{fold_count} folds, found {scored_count} with an inhale (u_out = 0). "
            "Add breaths or lower --folds."
        )
    profile = train.read_profile(recipe.window)
    if test:
        validate_breaths(profile, test.shards.load_all(), test.name)
    holdout = None
    if sources.holdout:
        dataset = read_dataset(
            store, sources.holdout, labelled=True, extra_columns=recipe.extra_columns
        )
        holdout = prepare_holdout(store, dataset, train, test, profile)
    return RunInputs(train, test, sources.demo, holdout)


def read_dataset(
    store: StoragePath,
    file: str,
    *,
    labelled: bool,
    extra_columns: Sequence[str] = (),
    fold_column: str | None = None,
) -> Dataset:
    """Return `file` (a path or URI) as a dataset in `store`. The options are `store_file`'s."""
    with open_input_file(file) as path:
        return store_file(
            store,
            path,
            file,
            labelled=labelled,
            extra_columns=extra_columns,
            fold_column=fold_column,
        )


def _read_datasets(
    store: StoragePath, sources: InputSources, recipe: Recipe
) -> tuple[Dataset, Dataset | None]:
    if sources.demo:
        if columns := [*recipe.extra_columns, *filter(None, [recipe.fold_column])]:
            raise InputError(
                "extra_columns and fold_column must be empty with `demo`; "
                f"got {', '.join(columns)}. Pass --train FILE or --data DIR instead."
            )
        return (
            store_simulated(store, DEMO_BREATH_COUNT, seed=0, labelled=True),
            store_simulated(store, DEMO_BREATH_COUNT, seed=1, labelled=False),
        )
    test_options: dict[str, Any] = {"labelled": False, "extra_columns": recipe.extra_columns}
    train_options: dict[str, Any] = test_options | {
        "labelled": True,
        "fold_column": recipe.fold_column,
    }
    test = None
    # `train` and `test` take precedence over `data`, which may be only a deployment's default.
    # The test file in `data` is never paired with another training file.
    if sources.train:
        train = read_dataset(store, sources.train, **train_options)
    else:
        directory = str(sources.data).rstrip("/")
        with open_competition_files(str(sources.data)) as (train_path, test_path):
            train = store_file(store, train_path, f"{directory}/{train_path.name}", **train_options)
            if test_path and not sources.test:
                test = store_file(store, test_path, f"{directory}/{test_path.name}", **test_options)
    return train, read_dataset(store, sources.test, **test_options) if sources.test else test
