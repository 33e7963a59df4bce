"""The commands that read and maintain the store: `vpp store`, `vpp compare` and `vpp prune`."""

from collections import defaultdict
from typing import TYPE_CHECKING

import click

from flows.cli import options
from flows.cli.rendering import format_comparison, format_run_list, format_table
from vpp.errors import InputError, RunError

if TYPE_CHECKING:
    from tasks.tracking.run_versions import RunVersion
    from vpp.evaluation.run_record import RunRecord

SECONDS_PER_DAY = 86_400


@click.command("store")
@options.store_option
def show_store(store: str | None) -> None:
    """Show the store's finished runs with their model versions, its caches and checkpoints."""
    from rich.filesize import decimal

    from tasks.runs.pruning import list_usage
    from tasks.runs.repository import list_finished_runs
    from tasks.storage import locate_store
    from tasks.storage.leases import list_live_leases

    store_path = locate_store(store)
    store_path.check_readable()
    click.echo(f"{store_path} ({len(list_live_leases(store_path))} in progress)")

    sizes_by_kind = defaultdict(list)
    for usage in list_usage(store_path):
        sizes_by_kind[usage.kind].append(usage.size)
    usage_rows = [
        (kind, str(len(sizes)), decimal(sum(sizes))) for kind, sizes in sizes_by_kind.items()
    ]
    if usage_rows:
        click.echo("\n" + format_table(usage_rows, ("Kind", "Count", "Size"), text_columns=[0]))

    records, errors = [], []
    for run in list_finished_runs(store_path):
        try:
            _ = run.record, run.references  # reading them validates both files
        except InputError as error:
            errors.append(str(error))
        else:
            records.append(run.record)
    if records:
        click.echo("\n" + format_run_list(records, _find_versions(records)))
    if errors:
        raise InputError("\n".join(errors))


def _find_versions(records: list["RunRecord"]) -> dict[str, "RunVersion"] | None:
    """Return the model version of each run by name, or warn and return None if MLflow fails."""
    from tasks.preflight import check_mlflow
    from tasks.tracking.run_versions import SHORT_TIMEOUT_SECONDS, find_run_versions

    try:
        check_mlflow()  # which needs no import of MLflow
        return find_run_versions(records, SHORT_TIMEOUT_SECONDS)
    except (InputError, RunError) as error:
        click.echo(f"Warning: the model versions are unknown. {error}", err=True)
        return None


@click.command("compare")
@click.argument("first_name", metavar="FIRST_RUN")
@click.argument("second_name", metavar="SECOND_RUN")
@options.store_option
@options.json_option
def show_comparison(first_name: str, second_name: str, store: str | None, as_json: bool) -> None:
    """Show how two runs differ in their settings and their MAE.

    Each is a name that `vpp store` lists, or `latest`. A negative difference favours SECOND_RUN.
    """
    from tasks.runs.comparison import compare_runs
    from tasks.runs.repository import load_run
    from tasks.storage import locate_store

    store_path = locate_store(store)
    comparison = compare_runs(load_run(first_name, store_path), load_run(second_name, store_path))
    click.echo(comparison.model_dump_json() if as_json else format_comparison(comparison))


@click.command("prune")
@click.option(
    "--days",
    type=click.FloatRange(min=0),
    default=7,
    show_default=True,
    help="Remove the entries that no run has used for this many days.",
)
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@options.store_option
def prune_cache(days: float, dry_run: bool, store: str | None) -> None:
    """Remove old caches and checkpoints. Submissions, reports and models stay."""
    from rich.filesize import decimal

    from tasks.runs.pruning import LEASE_KIND, StoreBusyError, prune_store
    from tasks.storage import locate_store

    store_path = locate_store(store)
    if dry_run:
        store_path.check_readable()
    else:
        store_path.check_writable()
    try:
        removals = prune_store(store_path, days * SECONDS_PER_DAY, dry_run=dry_run)
    except StoreBusyError:
        click.echo("Nothing was removed, because a run is in progress in this store.")
        return
    for removal in removals:
        click.echo(f"{store_path / removal.path}  {decimal(removal.size)}")
    lease_count = sum(removal.kind == LEASE_KIND for removal in removals)
    entry_count = len(removals) - lease_count
    click.echo(
        f"{'Would remove' if dry_run else 'Removed'} "
        f"{entry_count} cache {'entry' if entry_count == 1 else 'entries'} and "
        f"{lease_count} stale {'lease' if lease_count == 1 else 'leases'}, "
        f"{decimal(sum(removal.size for removal in removals))}."
    )


COMMANDS = (show_store, show_comparison, prune_cache)
