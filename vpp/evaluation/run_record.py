"""The schema of run.json, which holds a finished run's metadata and metrics."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, computed_field, field_validator

from vpp.errors import InputError
from vpp.evaluation import lineage
from vpp.evaluation.interval_coverage import IntervalCoverage
from vpp.evaluation.metrics import Evaluation
from vpp.serialization import check_format
from vpp.versioning import VersionedModel


class TrialRecord(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    name: str
    curves: dict[str, list[float]]  # by metric name, one value per epoch
    seconds: float  # the training time, in the run that trained it
    reused: bool = False
    device: str | None = None  # "cpu" or "cuda"; None if the trial failed or predates this field
    precision: str | None = None
    has_unusable_gpu: bool = False  # Ray assigned it a GPU, but torch could only use the CPU


class BlendPart(BaseModel):
    name: str  # of the run, or the path of the external out-of-fold file
    weight: float  # its fraction of the total
    mae: float  # its own out-of-fold MAE, with matches
    external: bool


class BlendRecord(BaseModel):
    parts: list[BlendPart]
    cross_fitted: bool  # whether weights were fitted; each breath is scored without its own fold
    has_model: bool  # false if it includes external predictions


class HoldoutRecord(BaseModel):
    """The results on labelled breaths that the networks were not trained on."""

    file: str  # the path that the user gave
    data_hash: str
    breath_count: int
    evaluation: Evaluation
    remaining_test_hash: str | None  # of the test breaths that are not copies of these
    warnings: list[str]


class RunRecord(VersionedModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    name: str
    created: datetime
    train: str  # `train` and `test` are the paths that the user gave
    test: str | None = None
    simulated: bool = False  # whether the training breaths are the simulator's
    demo: bool = False
    recipe: str  # YAML, as `dump_recipe` writes it
    data_hash: str  # of the training breaths' values, independent of the file format
    columns_hash: str | None = None  # of their extra columns and fold column
    test_hash: str | None = None  # of the test breaths' values
    code_version: str
    model_key: str | None = None  # the predictor's cache key
    evaluation: Evaluation
    interval_coverage: IntervalCoverage | None = None
    # If the test file has lost precision: a description of it, and the out-of-fold MAE after the
    # same loss, which is the one that applies to the submission.
    test_precision: str | None = None
    cv_mae_at_test_precision: float | None = None
    test_matched_share: float | None = None  # the matched fraction of the scored test steps
    # Why `evaluation` doesn't apply to the test breaths.
    warnings: list[str] = Field(default_factory=list)
    holdout: HoldoutRecord | None = None
    trials: list[TrialRecord]
    timings: dict[str, float]  # seconds in each stage
    blend: BlendRecord | None = None  # None for a trained run, and in format version 1

    @field_validator("recipe")
    @classmethod
    def _validate_recipe(cls, recipe: str) -> str:
        lineage.validate_recipe_text(recipe)
        return recipe

    @computed_field  # type: ignore[prop-decorator]
    @property
    def device(self) -> str | None:
        """The devices that the trials were trained on, comma-separated, or None if unknown."""
        return _join_distinct(trial.device for trial in self.trials)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def precision(self) -> str | None:
        """The precisions that the trials were trained in, comma-separated, or None if unknown."""
        return _join_distinct(trial.precision for trial in self.trials)

    @property
    def has_model(self) -> bool:
        """Whether the run has a predictor, which can be registered and served."""
        return self.blend is None or self.blend.has_model

    @property
    def all_warnings(self) -> list[str]:
        """`warnings`, those of the holdout set, and one if any trial could not use its GPU."""
        warnings = [*self.warnings, *(self.holdout.warnings if self.holdout else ())]
        if not (cpu_count := sum(trial.has_unusable_gpu for trial in self.trials)):
            return warnings
        device_warning = (
            f"{cpu_count} of {len(self.trials)} trials ran on the CPU, since torch cannot use the "
            "GPU that Ray assigned. Check the NVIDIA driver, and that torch is a CUDA build."
        )
        return [*warnings, device_warning]

    @property
    def holdout_mae(self) -> float | None:
        return self.holdout.evaluation.mae if self.holdout else None

    @property
    def usable_test_hash(self) -> str | None:
        """The hash of the test breaths that were available as pseudo-labels."""
        return self.holdout.remaining_test_hash if self.holdout else self.test_hash

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pseudo_label_hashes(self) -> list[str]:
        """The hashes of the test breaths whose matches the networks were trained on."""
        return lineage.list_pseudo_label_hashes(self.recipe, self.usable_test_hash)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def lineage_hash(self) -> str:
        """A hash of all the breaths that the networks were trained on."""
        return lineage.compute_lineage_hash(self.data_hash, self.pseudo_label_hashes)

    @property
    def method_hash(self) -> str:
        """A hash that two runs share if they differ only by the randomness of training."""
        inputs_hash = self.lineage_hash + (self.columns_hash or "")
        return lineage.compute_method_hash(self.recipe, inputs_hash, self.code_version)


def _join_distinct(values: Iterable[str | None]) -> str | None:
    return ", ".join(sorted(set(filter(None, values)))) or None


class _VersionHeader(BaseModel):
    format_version: int


Schema = TypeVar("Schema", bound=BaseModel)


def parse_run_file(schema: type[Schema], content: bytes, path: object) -> Schema:
    """Parse a run's JSON file. Raise InputError, naming `path`, if it is truncated or invalid."""
    try:
        check_format(_VersionHeader.model_validate_json(content).format_version, path)
        return schema.model_validate_json(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        reason = ": ".join(
            filter(None, [".".join(map(str, first_error["loc"])), first_error["msg"]])
        )
        raise InputError(
            f"{path} is damaged: {reason}. Restore the file, or delete the run's directory."
        ) from error
