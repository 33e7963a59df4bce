"""A user's network class as a model's body, with its contract enforced."""

from copy import deepcopy
from numbers import Integral

from torch import Tensor, nn

from vpp.models.parts import Encoded
from vpp.recipes import Network
from vpp.user_code import UserCodeError, import_object, report_errors


class UserBody(nn.Module):
    """Wraps the class that `config.architecture` names. See `Encoded` for its contract."""

    def __init__(self, input_size: int, config: Network) -> None:
        super().__init__()
        self._code = config.get_code(config.architecture)
        body_class = import_object(self._code)
        # A copy, so that `options.pop` can't change the trial's config.
        body_config = config.model_copy(update={"options": deepcopy(config.options)})
        with report_errors(self._code, f"to build with input_size={input_size}"):
            self.module = body_class(input_size, body_config)
        if not isinstance(self.module, nn.Module):
            raise self._create_error(f"be a torch.nn.Module; got {type(self.module).__name__}")
        outputs = getattr(self.module, "outputs", None)
        if not (isinstance(outputs, Integral) and int(outputs) > 0):
            raise self._create_error(
                f"set self.outputs to the width of its output, a positive integer; got {outputs!r}"
            )
        self.outputs = int(outputs)
        if any(map(nn.parameter.is_lazy, self.module.parameters())):
            raise self._create_error("size its layers from input_size; got a lazy module")

    def forward(self, features: Tensor) -> Encoded:
        with report_errors(self._code, "in its forward pass"):
            result = self.module(features)
        encoded = Encoded(result) if isinstance(result, Tensor) else result
        match encoded:
            case (Tensor() as hidden, Tensor() | None as rebuilt):
                self._check_shape("hidden", hidden, (*features.shape[:2], self.outputs))
                if rebuilt is not None:
                    self._check_shape("rebuilt", rebuilt, tuple(features.shape))
                return Encoded(hidden, rebuilt)
        raise self._create_error(
            f"return a tensor or Encoded(hidden, rebuilt) from forward; got {type(result).__name__}"
        )

    def _check_shape(self, name: str, tensor: Tensor, expected: tuple[int, ...]) -> None:
        if tensor.shape != expected:
            width = "self.outputs" if name == "hidden" else "input_size"
            raise self._create_error(
                f"return `{name}` with shape (batch, steps, {width}) = {expected} from forward; "
                f"got {tuple(tensor.shape)}"
            )

    def _create_error(self, requirement: str) -> UserCodeError:
        return UserCodeError(f"{self._code.reference} must {requirement}.")
