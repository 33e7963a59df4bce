"""The summary of a finished run, for the terminal, `--json` and Prefect's UI."""

import re
from string import punctuation

from prefect.artifacts import create_markdown_artifact
from pydantic import BaseModel

from tasks.runs.repository import REPORT, Registration
from vpp.evaluation.run_record import BlendPart


class RunSummary(BaseModel):
    """The field names are `--json` keys."""

    run: str
    simulated: bool
    cv_mae: float
    cv_mae_by_stage: dict[str, float]
    cv_mae_unmatched: float | None
    cv_mae_at_test_precision: float | None = None  # None unless the test file has lost precision
    test_precision: str | None = None
    interval_coverage: float | None = None  # of the 90% intervals, over unmatched steps
    holdout_mae: float | None = None
    matched_share: float
    test_matched_share: float | None
    cv_mae_applies_to_test: bool  # false if the test file is rounded or has far fewer matches
    warnings: list[str]
    device: str | None
    precision: str | None
    trials_trained: int
    trials_reused: int
    submission: str | None
    out_of_fold: str
    report: str
    model: str | None  # None for a blend with external predictions
    champion: bool
    champion_reason: str
    mlflow_tracking_uri: str
    mlflow_page: str | None
    weights: list[BlendPart] = []  # empty unless the run is a blend
    cross_fitted: bool = False  # whether `cv_mae` uses weights that were fitted on other folds

    def format_rows(self) -> dict[str, str]:
        """Return the summary for display, as text values by label."""
        matched = f"{self.matched_share:.1%} of scored steps"
        if self.cv_mae_unmatched is not None:
            matched += f"; MAE on unmatched steps {self.cv_mae_unmatched:.4f}"
        rows = {
            "Run": self.run + (" (SIMULATED breaths)" if self.simulated else ""),
            "Out-of-fold MAE": self._format_mae(),
        }
        if self.cv_mae_at_test_precision is not None:
            rows["MAE at test precision"] = (
                f"{self.cv_mae_at_test_precision:.4f} out of fold ({self.test_precision}); "
                "this one applies to the submission"
            )
        if self.holdout_mae is not None:
            rows["Holdout MAE"] = f"{self.holdout_mae:.4f}"
        rows["Matched"] = matched
        if self.test_matched_share is not None:
            rows["Matched in test"] = f"{self.test_matched_share:.1%} of scored steps"
        if self.interval_coverage is not None:
            rows["90% intervals"] = f"cover {self.interval_coverage:.1%} of unmatched steps"
        for number, part in enumerate(self.weights, 1):
            rows[f"Weight {number}"] = f"{part.weight:.3f} for {part.name} (MAE {part.mae:.4f})"
        if self.warnings:
            rows["Warning"] = " ".join(self.warnings)
        rows["Trials"] = f"{self.trials_trained} trained, {self.trials_reused} reused"
        if self.device:
            rows["Device"] = f"{self.device} ({self.precision})"
        return rows | {
            "Submission": self.submission or "none, since no test data was given",
            "Report": self.report,
            "Model": self._format_model(),
            "MLflow": self.mlflow_page or f"`vpp up` serves its UI ({self.mlflow_tracking_uri})",
        }

    def _format_model(self) -> str:
        if self.model is None:
            return f"none: {self.champion_reason}"
        return Registration(self.model, self.champion, self.champion_reason).format()

    def _format_mae(self) -> str:
        first_stage_by_mae: dict[float, str] = {}  # omits the stages that left the MAE unchanged
        for stage, mae in self.cv_mae_by_stage.items():
            first_stage_by_mae.setdefault(mae, stage)
        stages = ", ".join(f"{mae:.4f} after {stage}" for mae, stage in first_stage_by_mae.items())
        caveat = "" if self.cv_mae_applies_to_test else "; does NOT apply to the test file"
        method = ", with cross-fitted weights" if self.cross_fitted else ""
        return f"{self.cv_mae:.4f} ({stages}){method}{caveat}"


def create_summary_artifact(summary: RunSummary) -> None:
    """Attach `summary` to the current Prefect flow run, as a Markdown table."""
    rows = [
        f"| {label} | {_escape_markdown(value)} |" for label, value in summary.format_rows().items()
    ]
    url = summary.mlflow_page
    links = f"[Open in MLflow]({url}) · [Open the report]({url}/artifacts/{REPORT})" if url else ""
    markdown = "\n".join([links, "", "| Summary | |", "|---|---|", *rows])
    create_markdown_artifact(markdown, key="summary", description=f"MAE {summary.cv_mae:.4f}")


def _escape_markdown(text: str) -> str:
    """Return `text` with punctuation as HTML entities, so that a path is never read as markup."""
    return re.sub(f"[{re.escape(punctuation)}\n]", lambda match: f"&#{ord(match[0])};", text)
