"""The checks of `vpp doctor`, in order. They run in this process and start no server."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory

from tasks.preflight import check_services, validate_mlflow_settings
from tasks.runs.inputs import DEMO_BREATH_COUNT, InputSources, read_inputs
from tasks.runs.repository import load_run
from tasks.storage import StoragePath, resolve_storage_path
from vpp.data.breaths import Breaths
from vpp.doctor.data import check_data
from vpp.doctor.finding import Finding
from vpp.recipes import Recipe
from vpp.simulator import simulate
from vpp.training.preparation import apply_fold_column, check_extra_columns


def run_checks(
    sources: InputSources, recipe: Recipe, run_name: str | None, store: StoragePath
) -> Iterator[Finding]:
    """Yield a finding for each check. Raise InputError for an invalid file, setting or run."""
    validate_mlflow_settings()
    run = load_run(run_name, store) if run_name else None
    train, test = _read_breaths(sources, recipe) if any(sources) else (None, None)
    # These import torch, which takes seconds, so invalid input is rejected first.
    from vpp.doctor.machine import Machine, check_devices
    from vpp.doctor.networks import check_networks

    machine = Machine.detect()
    yield check_devices(machine)
    for service in check_services(store):
        if service.ok:
            yield Finding(service.name, "ok", service.detail)
        else:
            yield Finding(service.name, "fail", "Unavailable.", service.detail)

    if train is not None:
        recipe = apply_fold_column(recipe, train)
        check_extra_columns(train)
        yield from check_data(train, test)
    elif recipe.extra_columns and run is None:
        detail = "None given, and simulated breaths lack the recipe's extra_columns."
        yield Finding("data", "skip", detail, "Pass --train FILE or --data DIR to check it.")
    elif run is None:
        detail = f"None given, so the recipe is checked on {DEMO_BREATH_COUNT} simulated breaths."
        yield Finding("data", "skip", detail, "Pass --train FILE or --data DIR to check your own.")
        train = simulate(DEMO_BREATH_COUNT)
    if train is not None:
        yield from check_networks(recipe, train, 0 if test is None else len(test), machine)
    if run:
        from vpp.doctor.runs import check_run  # scikit-learn takes a second to import

        yield from check_run(run.record, run.breaths, run.prediction)


def _read_breaths(sources: InputSources, recipe: Recipe) -> tuple[Breaths, Breaths | None]:
    """Validate `sources` as a run does, in a temporary store: the real one may be unusable."""
    with TemporaryDirectory(prefix="vpp-") as temporary_store:
        train, test, *_ = read_inputs(resolve_storage_path(temporary_store), sources, recipe)
        return train.shards.load_all(), test.shards.load_all() if test else None
