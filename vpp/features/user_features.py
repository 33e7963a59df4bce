"""A user's feature function, with its options, and the validation of what it returns."""

import json
import reprlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Any, Self

import numpy as np

from vpp.features.block import Block, Columns
from vpp.user_code import UserCode, UserCodeError, import_object, report_errors


@dataclass(frozen=True)
class UserFeature:
    """Calls the function in `code` with a block and the keyword arguments in `options_json`."""

    code: UserCode
    options_json: str = "{}"

    @classmethod
    def bind_options(cls, code: UserCode, options: Mapping[str, Any]) -> Self:
        """Return the feature with those of `options` that its function has parameters for."""
        function = import_object(code)
        with report_errors(code, "on inspection of its signature"):
            parameters = dict(list(signature(function).parameters.items())[1:])
        has_var_keyword = any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values())
        selected = {
            key: value for key, value in options.items() if has_var_keyword or key in parameters
        }
        return cls(code, json.dumps(selected, sort_keys=True))

    @property
    def options(self) -> dict[str, Any]:
        return json.loads(self.options_json)

    def compute_columns(self, block: Block) -> Columns:
        """Return the function's columns as float32, with valid names and shapes."""
        function = import_object(self.code)
        # It gets a copy, so that an edit in place can't change the other features.
        with report_errors(self.code, "to compute its columns"), np.errstate(all="ignore"):
            columns = function(deepcopy(block), **self.options)
        is_mapping = isinstance(columns, Mapping)
        if not (is_mapping and columns and all(isinstance(name, str) for name in columns)):
            received = f"the keys {list(columns)}" if is_mapping else type(columns).__name__
            raise self.create_error(
                f'must return a dict of named columns, such as {{"effort": array}}; got {received}.'
            )
        return {name: self._convert_column(name, values, block) for name, values in columns.items()}

    def check_finite(
        self, name: str, column: np.ndarray, breath_id: np.ndarray, window: int
    ) -> None:
        """Raise UserCodeError if `column` has NaN or infinity in its first `window` steps."""
        values = column.reshape(len(column), -1)[:, :window]
        if not (is_finite := np.isfinite(values)).all():
            index, step = np.argwhere(~is_finite)[0]
            raise self.create_error(
                f"must return finite float32 values in column {name!r}; got {values[index, step]} "
                f"in breath {breath_id[index]}{f', step {step}' if column.ndim == 2 else ''}."
            )

    def create_error(self, reason: str) -> UserCodeError:
        return UserCodeError(f"{self.code.reference} {reason}")

    def _convert_column(self, name: str, values: Any, block: Block) -> np.ndarray:
        try:
            with np.errstate(over="ignore"):
                column = np.asarray(values).astype(np.float32, casting="same_kind")
        except (TypeError, ValueError) as error:
            raise self.create_error(
                f"must return real numbers in column {name!r}; got {reprlib.repr(values)}."
            ) from error
        if column.shape not in (block.u_in.shape, block.u_in.shape[:1]):
            raise self.create_error(
                f"must return column {name!r} with shape (breaths, steps) = {block.u_in.shape} or "
                f"(breaths,) = {block.u_in.shape[:1]}; got {column.shape}."
            )
        return column
