"""The Markdown descriptions of a registered model and its versions, for MLflow's UI."""

import shlex
from textwrap import indent

from tasks.tracking.uris import format_champion_uri
from vpp.evaluation.run_record import RunRecord

_MAX_LENGTH = 5000  # the size of MLflow's database column


def describe_registered_model(name: str) -> str:
    """Return what the model `name` takes and returns, and the commands that use it."""
    uri = shlex.quote(format_champion_uri(name))
    commands = (
        f"vpp predict test.csv --model {uri} --out pressure.csv\n"
        f"mlflow models serve --model-uri {uri} --env-manager local --port 8000"
    )
    return (
        "Predicts a ventilator's airway pressure from its valve inputs. It takes whole breaths, as "
        "rows of the competition's test.csv with every digit of `u_in`, and returns `id` and "
        f"`pressure` in cmH₂O. Not for clinical use.\n\n{_format_code(commands)}"
    )


def describe_version(record: RunRecord) -> str:
    """Return the MAE and the recipe of a run's model. Tables of versions show only the start."""
    evaluation = record.evaluation
    breaths = "SIMULATED breaths" if record.simulated else "its training breaths"
    summary = (
        f"MAE {evaluation.mae:.4f} cmH₂O, out-of-fold on {breaths}, with "
        f"{evaluation.matched_share:.1%} of scored steps matched exactly. "
        f"From run `{record.name}`, "
    )
    description = f"{summary}with this recipe:\n\n{_format_code(record.recipe)}"
    if len(description) > _MAX_LENGTH:
        return f"{summary}whose artifact recipe.yaml has the recipe."
    return description


def _format_code(text: str) -> str:
    """Return `text` as an indented code block, which no content can close, unlike a fence."""
    return indent(text, " " * 4)
