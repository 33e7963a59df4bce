"""The registered pyfunc model. MLflow copies this file, so it must not import `tasks`."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from vpp.api import predict_with_coverage
from vpp.errors import InputError
from vpp.user_code import UserCodeError

# MLflow gives a handler to its own loggers only, so another name would print no INFO line.
logger = logging.getLogger("mlflow.vpp")
logger.setLevel(logger.level or logging.INFO)


class ServedModel(PythonModel):
    """Maps raw input rows to the columns `id` and `pressure`, in the same row order.

    The param `details` adds `method`, `lower` and `upper`.
    """

    def load_context(self, context: PythonModelContext) -> None:
        from vpp.predictor import Predictor

        # MLflow has already run this file, which comes from the same model as the user's code.
        self.predictor = Predictor.load(Path(context.artifacts["predictor"]), trust_code=True)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        details = bool(params and params.get("details"))
        try:
            result, coverage = predict_with_coverage(
                model_input, self.predictor, "The request", details=details
            )
        except UserCodeError as error:
            logger.error(error)  # its traceback shows source code, which is not for clients
            raise MlflowException.invalid_parameter_value(str(error).partition("\n")[0]) from None
        except InputError as error:
            # The model server returns this as HTTP 400 with the message and no stack trace.
            raise MlflowException.invalid_parameter_value(str(error)) from error
        coverage.report(logger.info, logger.warning)
        if not details:  # only the detail columns can have missing values
            return result
        # The model server would write NaN, which is not JSON, so missing values become None.
        for name in result.columns[result.isna().any()]:
            result[name] = result[name].astype(object).where(result[name].notna(), None)
        return result


set_model(ServedModel())
