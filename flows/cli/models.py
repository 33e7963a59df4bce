"""The commands that use a trained model: `vpp predict`, `vpp register` and `vpp promote`."""

from functools import partial

import click

from flows.cli import options
from tasks.compute.device import Device, select_local_device

print_to_stderr = partial(click.echo, err=True)


@click.command("predict")
@click.argument("file")
@options.create_flow_option("model", metavar="RUN_OR_URI")
@click.option("--out", required=True, metavar="FILE", help="The output file, of id,pressure.")
@options.create_flow_option("details", is_flag=True)
@options.store_option
@options.device_option
@options.force_option
@options.create_flow_option("trust_code", is_flag=True)
def predict_file(
    file: str,
    model: str | None,
    out: str,
    details: bool,
    store: str | None,
    device: Device,
    force: bool,
    trust_code: bool,
) -> None:
    """Predict pressures with a trained model, on this machine and with no server."""
    from tasks.preflight import check_model_source
    from tasks.storage import locate_store
    from tasks.storage.user_files import PREDICTIONS, check_output, open_input_file
    from tasks.tracking.model_files import open_model, resolve_model_uri
    from vpp.inference.coverage import assess_coverage
    from vpp.inference.details import get_prediction_columns, list_interval_warnings
    from vpp.tables import check_table_name, read_breaths, write_table

    check_table_name(out)
    store_path = locate_store(store)
    model = resolve_model_uri(model, store_path)
    output_path = check_output(out, [file, model], kind=PREDICTIONS, force=force)
    with open_input_file(file) as path:
        breaths = read_breaths(path, name=file)
    check_model_source(model)
    with open_model(
        model, breaths, file, print_to_stderr, trust_code=trust_code, store=store_path
    ) as local_model:
        # These import numba and torch, so only once the inputs are valid.
        from vpp.inference.manifest import Manifest
        from vpp.matcher import describe_compilation
        from vpp.predictor import Predictor

        if (message := describe_compilation()) and Manifest.load(local_model.directory).match:
            print_to_stderr(message)
        torch_device = select_local_device(device)
        predictor = Predictor.load(
            local_model.directory,
            torch_device,
            name=local_model.uri,
            trust_code=local_model.is_trusted,
        )
    if columns := predictor.manifest.input_profile.extra_columns:
        with open_input_file(file) as path:
            breaths = read_breaths(path, name=file, extra_columns=columns)
    prediction = predictor.predict(breaths.without_pressure(), name=file, details=details)
    with output_path.write_atomically() as path:
        write_table(path, breaths, get_prediction_columns(prediction))
    coverage = assess_coverage(predictor.manifest.match_profile, breaths, prediction.matched, file)
    if details:
        coverage.warnings.extend(list_interval_warnings(predictor.manifest))
    coverage.report(print_to_stderr, print_to_stderr)
    print_to_stderr(f"Wrote {len(prediction.pressure):,} predictions to {out}")


@click.command("register")
@click.argument("run_name", metavar="RUN")
@options.store_option
def register_model(run_name: str, store: str | None) -> None:
    """Register a finished run's model, after a failure or in another registry.

    RUN is a name that `vpp store` lists, or `latest`. The model's name is $VPP_MODEL_NAME, or vpp.
    """
    from tasks.preflight import check_mlflow
    from tasks.runs.repository import load_run
    from tasks.storage import locate_store

    run = load_run(run_name, locate_store(store))
    check_mlflow(logs_artifacts=True)
    from tasks.tracking.registration import register_run  # imports MLflow

    click.echo(register_run(run).format())


@click.command("promote")
@click.argument("model", metavar="VERSION_OR_RUN")
@options.store_option
def promote_model(model: str, store: str | None) -> None:
    """Make a version of the registered model the champion.

    Give its number, a run's name or `latest`. The model's name is $VPP_MODEL_NAME, or vpp.
    """
    from tasks.preflight import check_mlflow
    from tasks.runs.repository import load_run
    from tasks.storage import locate_store
    from tasks.tracking.run_versions import require_run_version
    from tasks.tracking.uris import format_champion_uri, get_model_name

    model_name = get_model_name()
    check_mlflow()
    if model.isdecimal():
        version = int(model)
    else:
        model_name, version, _ = require_run_version(load_run(model, locate_store(store)))
    from tasks.tracking.registry import promote_version  # imports MLflow

    provenance = promote_version(model_name, version)
    click.echo(f"{format_champion_uri(model_name)} is now version {version}.")
    if provenance.simulated:
        print_to_stderr(
            f"Warning: version {version} was trained on simulated breaths, so as the champion it "
            "predicts only simulated breaths."
        )


COMMANDS = (predict_file, register_model, promote_model)
