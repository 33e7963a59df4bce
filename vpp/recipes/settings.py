"""The recipe schema: every key with its type, default, limits and help."""

import json
import re
import reprlib
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)

from vpp.features import FEATURE_SETS, MAX_WINDOW
from vpp.recipes.suggestions import format_suggestion
from vpp.recipes.user_code import CODE_HASH_KEY, NetworkCode
from vpp.tables.grouping import UserColumns
from vpp.tables.reading import check_user_columns
from vpp.user_code import is_reference

NAME_PATTERN = r"^\w[\w-]{0,63}$"  # names become parts of paths and run names
MAX_TRIALS = 10_000
MAX_FOLDS = 1000
MAX_COUNTS = {"width": 8192, "epochs": 10**6, "batch_size": 10**12}  # a batch may be all breaths
MAX_LAYERS_TIMES_WIDTH_SQUARED = 4 * 4096**2  # over a billion parameters in an LSTM


class UnknownKeyError(ValueError):
    """Carries `key`, which pydantic's error location omits for a model validator."""

    def __init__(self, key: str, hint: str) -> None:
        super().__init__(f"unknown key {reprlib.repr(key)}. {hint}")
        self.key = key


def _check_choice(value: object, choices: Collection[str], alternative: str = "") -> None:
    if not isinstance(value, str) or value not in choices:
        hint = format_suggestion(value, choices)
        raise ValueError(f"unknown value {reprlib.repr(value)}. {hint}{alternative}")


def _parse_exponents(value: Any) -> Any:
    """Return `value` with strings such as 1e-3 as floats: YAML 1.1 requires 1.0e-3."""
    if isinstance(value, dict):
        return {key: _parse_exponents(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_parse_exponents, value))
    is_number = isinstance(value, str) and re.fullmatch(r"[-+]?\d+(\.\d*)?[eE][-+]?\d\d?", value)
    return float(value) if is_number else value


def _check_count_or_auto(value: object, info: ValidationInfo) -> object:
    max_count = MAX_COUNTS[str(info.field_name)]
    if value != "auto" and not (type(value) is int and 0 < value <= max_count):
        raise ValueError(
            f"expected 'auto' or an integer from 1 to {max_count:,}, but got {reprlib.repr(value)}."
        )
    return value


CountOrAuto = Annotated[int | Literal["auto"], BeforeValidator(_check_count_or_auto)]
if TYPE_CHECKING:
    Width = int  # `plan_trials` resolves "auto" before any architecture reads it
else:
    Width = CountOrAuto


class _Config(BaseModel):
    """Rejects unknown keys, unknown choices and booleans in numeric fields."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @classmethod
    def describe_keys(cls, **extra_choices: Collection[str]) -> list[tuple[str, str]]:
        """Return ("key: default", help) for each field; `extra_choices` lists a field's values."""
        rows = []
        for name, field in cls.model_fields.items():
            value = field.get_default(call_default_factory=True)
            default = "" if field.is_required() else json.dumps(value).strip('"')
            help_text = str(field.description)
            is_literal = get_origin(field.annotation) is Literal
            if choices := get_args(field.annotation) if is_literal else extra_choices.get(name):
                help_text += f" One of: {', '.join(choices)}."
            rows.append((f"{name}: {default}", help_text))
        return rows

    @classmethod
    def get_numeric_type(cls, key: str) -> type | None:
        """Return `int` or `float` if the field `key` accepts that type, or else None."""
        annotation = cls.model_fields[key].annotation
        types = get_args(annotation) or (annotation,)
        return next((number for number in (int, float) if number in types), None)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key in cls.model_fields or (key == CODE_HASH_KEY and cls is Network):
                continue
            if key in Network.model_fields:
                raise UnknownKeyError(key, "It is a hyperparameter: put it under `networks`.")
            if key in Recipe.model_fields:
                raise UnknownKeyError(key, "It applies to the recipe: put it at the top level.")
            raise UnknownKeyError(key, format_suggestion(key, cls.model_fields))
        return values

    @field_validator("*", mode="before")
    @classmethod
    def _check_value(cls, value: Any, info: ValidationInfo) -> Any:
        key = str(info.field_name)
        annotation = cls.model_fields[key].annotation
        if get_origin(annotation) is Literal:
            _check_choice(value, get_args(annotation))
        if isinstance(value, bool) and cls.get_numeric_type(key):
            raise ValueError(f"expected a number, but got the boolean {json.dumps(value)}.")
        return value


class Network(_Config, NetworkCode):
    """The hyperparameters of one network and its training."""

    name: str = Field("net", pattern=NAME_PATTERN, description="Prefix of its trials' names.")
    weight: float = Field(1, gt=0, description="Ensemble weight, relative to the other networks.")

    architecture: str = Field(
        "lstm", description="Network architecture: built in, or your class as FILE.py:NAME."
    )
    width: Width = Field(64, description="Hidden units per layer; auto is larger on a GPU.")
    layers: int = Field(2, gt=0, le=100, description="Number of recurrent layers or blocks.")
    heads: int = Field(4, gt=0, le=256, description="Number of attention heads, in Transformers.")
    dropout: float = Field(0, ge=0, lt=1, description="Dropout probability.")
    options: dict[str, JsonValue] = Field(
        default_factory=dict, description="Hyperparameters of your own network and features."
    )

    features: str | list[str] = Field(
        "compact",
        description=f"One or a list of: {', '.join(FEATURE_SETS)}, or a function as FILE.py:NAME.",
    )
    scaler: Literal["standard", "robust", "minmax"] = Field(
        "standard", description="Input scaling: by standard deviation, by quartiles, or to ±1."
    )
    fill_gaps: bool = Field(
        False, description="Correct predictions at unmatched steps from the neighbouring matches."
    )
    gap_lstm_width: int = Field(
        0, ge=0, le=1024, description="Hidden units of an LSTM in the gap filler; 0 for none."
    )
    hide: float = Field(
        0.7, ge=0, le=1, description="Fraction of training breaths with randomly masked matches."
    )
    focus_on_gaps: bool = Field(
        False, description="Oversample breaths with unmatched or clipped steps."
    )
    test_labels: bool = Field(
        False, description="Use the matched steps of test breaths as pseudo-labels."
    )

    loss: Literal["mae", "mse", "smooth_l1"] = Field("mae", description="Loss function.")
    difference_weight: float = Field(
        0, ge=0, description="Weight of the auxiliary loss on pressure differences at lags 1 to 4."
    )
    rebuild_weight: float = Field(
        0.2, ge=0, description="Weight of the feature reconstruction loss, in autoencoders."
    )
    optimizer: Literal["adam", "adamw", "ranger", "qhadam", "soap", "muon"] = Field(
        "adamw", description="Optimizer."
    )
    schedule: Literal[
        "one_cycle", "linear", "flat_cosine", "warm_restarts", "plateau", "constant"
    ] = Field("one_cycle", description="Learning rate schedule.")
    learning_rate: float = Field(2e-3, gt=0, description="Peak learning rate of the schedule.")
    weight_decay: float = Field(0, ge=0, description="Weight decay coefficient.")
    clip_gradient: float | None = Field(None, gt=0, description="Maximum gradient norm, or null.")
    batch_size: CountOrAuto = Field(
        "auto", description="Breaths per batch; auto depends on the data size and the device."
    )
    epochs: CountOrAuto = Field(
        "auto", description="Number of epochs; auto depends on the data size and the device."
    )
    pretrain_ratio: float = Field(
        0,
        ge=0,
        le=100,
        description="Epochs of shared pre-training on matches, per epoch of a fold.",
    )
    mixed_precision: bool = Field(True, description="Train in bfloat16 if the device supports it.")

    def __hash__(self) -> int:  # pydantic's own would fail on `options`
        return hash((self.name, self.architecture, self.width, self.learning_rate))

    @field_validator("features", mode="before")
    @classmethod
    def _check_features(cls, value: Any) -> Any:
        names = value if isinstance(value, list | tuple) and value else [value]
        for index, name in enumerate(names):
            if not is_reference(name):
                _check_choice(name, FEATURE_SETS, " For your own function, write FILE.py:NAME.")
            if name in names[:index]:
                raise ValueError(f"expected distinct entries, but got {name!r} twice.")
        return value

    @field_validator("options", mode="before")
    @classmethod
    def _check_options(cls, value: Any) -> Any:
        for name in value if isinstance(value, dict) else ():
            if not (isinstance(name, str) and name.isidentifier()):
                raise ValueError(f"expected identifiers as keys, but got {reprlib.repr(name)}.")
        return _parse_exponents(value)

    @field_validator("architecture", mode="before")
    @classmethod
    def _check_architecture(cls, value: Any, info: ValidationInfo) -> Any:
        # `vpp.models` imports this module, so the caller supplies its architecture names.
        if is_reference(value):
            return value
        if info.context and (architectures := info.context["architectures"]):
            _check_choice(value, architectures, " For your own class, write FILE.py:NAME.")
        elif not (isinstance(value, str) and value.isidentifier()):
            raise ValueError(f"expected a name or FILE.py:NAME, but got {reprlib.repr(value)}.")
        return value

    @model_validator(mode="after")
    def _check_model_size(self) -> Self:
        if (
            isinstance(self.width, int)
            and self.layers * self.width**2 > MAX_LAYERS_TIMES_WIDTH_SQUARED
        ):
            raise ValueError(
                f"layers × width² must be at most {MAX_LAYERS_TIMES_WIDTH_SQUARED:,}, "
                f"but got layers={self.layers} and width={self.width}."
            )
        return self


class Recipe(_Config):
    """An ensemble: each network is trained on each fold with each seed."""

    name: str = Field("custom", pattern=NAME_PATTERN, description="Prefix of its runs' names.")
    description: str = Field("", description="One line that `vpp recipes` prints.")
    folds: int = Field(5, ge=2, le=MAX_FOLDS, description="Number of cross-validation folds.")
    seeds: int = Field(1, ge=1, le=1000, description="Number of seeds per network and fold.")
    first_seed: int = Field(0, ge=0, description="The first of the consecutive seeds.")
    final_fit: bool = Field(False, description="Also train each network and seed on all breaths.")
    match: bool = Field(True, description="Use the PID matcher; false disables it in every stage.")
    window: int = Field(
        32, ge=8, le=MAX_WINDOW, description="Input length in steps; extended for longer inhales."
    )
    trials_per_gpu: int = Field(1, ge=1, le=10_000, description="Concurrent trials per GPU.")
    extra_columns: list[str] = Field(
        default_factory=list,
        max_length=1000,
        description="Numeric input columns that every network reads as features.",
    )
    fold_column: str | None = Field(
        None, description="A training column with your own fold numbers; it replaces `folds`."
    )
    networks: list[Network] = Field(
        min_length=1, max_length=100, description="The networks of the ensemble."
    )

    @property
    def has_user_code(self) -> bool:
        return any(network.code for network in self.networks)

    @field_validator("extra_columns", mode="before")
    @classmethod
    def _accept_single_column(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        check_user_columns(UserColumns(tuple(self.extra_columns), self.fold_column))
        return self

    @model_validator(mode="after")
    def _check_unique_names(self) -> Self:
        names = [network.name for network in self.networks]
        if len(set(names)) < len(names):
            raise ValueError(f"network names must be unique, but got: {', '.join(names)}.")
        return self

    @model_validator(mode="after")
    def _check_trial_count(self) -> Self:
        trial_count = len(self.networks) * (self.folds + self.final_fit) * self.seeds
        if trial_count > MAX_TRIALS:
            raise ValueError(
                f"networks × folds × seeds is {trial_count:,} trials, "
                f"over the limit of {MAX_TRIALS:,}."
            )
        return self
