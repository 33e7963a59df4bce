"""The optimizers that a recipe can select.

They do not extend `torch.optim.Optimizer`, whose constructor imports torch._dynamo (seconds in
each worker) and whose state moves when it is loaded (a CUDA graph needs fixed addresses).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import sqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from vpp.recipes import Network

ADAM_BETAS = (0.9, 0.999)

# Recommended by QHAdam's authors (Ma and Yarats, ICLR 2019). With the library's default of
# nus = (1, 1), the update is Adam's.
QHADAM_NUS = (0.7, 1.0)
QHADAM_BETAS = (0.995, 0.999)

MUON_MOMENTUM = 0.9
MUON_ADAM_BETAS = (0.9, 0.99)
MUON_MIN_MATRIX_SIDE = 8
MUON_UPDATE_RMS = 0.2  # about AdamW's, so that the two can have one learning rate
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_ITERATION_COUNT = 5


class Optimizer(ABC):
    """Updates `parameters`, whose `.grad` tensors it makes views of the flat tensor `gradient`."""

    is_capturable = True  # whether `step` can be part of a CUDA graph

    def __init__(self, parameters: Sequence[Tensor], config: Network) -> None:
        self.parameters = list(parameters)
        self.gradient = parameters[0].new_zeros(sum(map(Tensor.numel, parameters)))
        for parameter, view in zip(parameters, _split_like(self.gradient, parameters), strict=True):
            parameter.data = parameter.data.contiguous()  # fused kernels need equal strides
            parameter.grad = view
        self.learning_rate = self.gradient.new_full((), config.learning_rate)
        self.state: list[Tensor] = []  # updated in place by a capturable `step`

    @abstractmethod
    def step(self) -> None:
        """Update `parameters` from `gradient`."""

    def set_learning_rate(self, learning_rate: float) -> None:
        self.learning_rate.fill_(learning_rate)

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copy `state_dict`, which may be on any device, into this optimizer."""
        for tensor, saved_tensor in zip(self.state, state_dict["state"], strict=True):
            tensor.copy_(saved_tensor)


class Adam(Optimizer):
    """torch's fused Adam, or its AdamW if `config.optimizer` is "adamw"."""

    def __init__(self, parameters: Sequence[Tensor], config: Network) -> None:
        super().__init__(parameters, config)
        self._config = config
        self._gradients = _split_like(self.gradient, parameters)
        self._moments = _AdamMoments(parameters, ADAM_BETAS)
        self.state = self._moments.state

    @torch.no_grad()
    def step(self) -> None:
        self._moments.update_parameters(
            self._gradients,
            self.learning_rate,
            self._config.weight_decay,
            is_decay_decoupled=self._config.optimizer == "adamw",
        )


class Muon(Optimizer):
    """Muon for matrices and flattened convolution kernels, and AdamW without decay for the rest.

    The matrix update is that of `torch.optim.Muon(adjust_lr_fn="match_rms_adamw")`, but batched
    by shape and in float32, since most CPUs only emulate bfloat16.
    """

    def __init__(self, parameters: Sequence[Tensor], config: Network) -> None:
        groups: dict[tuple[int, int], list[Tensor]] = {}
        vectors: list[Tensor] = []
        for parameter in parameters:
            shape = (len(parameter), parameter[0].numel()) if parameter.ndim > 1 else (1, 1)
            is_matrix = min(shape) >= MUON_MIN_MATRIX_SIDE
            (groups.setdefault(shape, []) if is_matrix else vectors).append(parameter)
        self._matrices = [matrix for group in groups.values() for matrix in group]
        super().__init__([*self._matrices, *vectors], config)
        self._weight_decay = config.weight_decay

        # Like `gradient`, `_update` is flat, so that each group is one (count, rows, columns) view.
        self._update = torch.zeros_like(self.gradient)
        self._parameter_updates = _split_like(self._update, self.parameters)
        group_sizes = [sum(map(Tensor.numel, group)) for group in groups.values()]
        sizes = [sum(group_sizes), sum(map(Tensor.numel, vectors))]
        self._matrix_gradient, self._vector_gradient = self.gradient.split(sizes)
        self._matrix_update, self._vector_update = self._update.split(sizes)
        self._group_updates = [
            update.view(-1, *shape)
            for update, shape in zip(self._matrix_update.split(group_sizes), groups, strict=True)
        ]
        self._momentum = torch.zeros_like(self._matrix_update)
        self._vector_moments = _AdamMoments([self._vector_update], MUON_ADAM_BETAS)
        self.state = [self._momentum, *self._vector_moments.state]

    @torch.no_grad()
    def step(self) -> None:
        self._momentum.lerp_(self._matrix_gradient, 1 - MUON_MOMENTUM)
        torch.lerp(self._matrix_gradient, self._momentum, MUON_MOMENTUM, out=self._matrix_update)
        for update in self._group_updates:
            _orthogonalize_matrices(update, scale=-MUON_UPDATE_RMS * sqrt(max(update.shape[1:])))
        self._matrix_update.mul_(self.learning_rate)

        # Without decay, Adam's update of zeros is its update of any values.
        self._vector_update.zero_()
        self._vector_moments.update_parameters([self._vector_gradient], self.learning_rate)

        if self._weight_decay and self._matrices:
            torch._foreach_mul_(self._matrices, 1 - self._weight_decay * self.learning_rate)
        torch._foreach_add_(self.parameters, self._parameter_updates)


class LibraryOptimizer(Optimizer):
    """Ranger, SOAP or QHAdam from pytorch_optimizer. These count their steps on the host."""

    is_capturable = False

    def __init__(self, parameters: Sequence[Tensor], config: Network) -> None:
        import pytorch_optimizer  # slow to import, so only when a recipe needs it

        super().__init__(parameters, config)
        options: dict[str, Any] = {"lr": config.learning_rate, "weight_decay": config.weight_decay}
        if config.optimizer == "qhadam":
            options |= {"nus": QHADAM_NUS, "betas": QHADAM_BETAS}
        class_name = {"ranger": "Ranger", "soap": "SOAP", "qhadam": "QHAdam"}[config.optimizer]
        self._optimizer = getattr(pytorch_optimizer, class_name)(self.parameters, **options)

    def step(self) -> None:
        self._optimizer.step()

    def set_learning_rate(self, learning_rate: float) -> None:
        self._optimizer.param_groups[0]["lr"] = learning_rate

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state_dict)


def build_optimizer(model: nn.Module, config: Network) -> Optimizer:
    """Return `config.optimizer` for the trainable parameters of `model`."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if config.optimizer == "muon":
        return Muon(parameters, config)
    if config.optimizer in ("adam", "adamw"):
        return Adam(parameters, config)
    return LibraryOptimizer(parameters, config)


class _AdamMoments:
    """The state of torch's fused Adam kernel for `parameters`."""

    def __init__(self, parameters: Sequence[Tensor], betas: tuple[float, float]) -> None:
        self._parameters = list(parameters)
        self._betas = betas
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._mean_squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._step_counts = [parameter.new_zeros(()) for parameter in parameters]
        self.state = [*self._means, *self._mean_squares, *self._step_counts]

    def update_parameters(
        self,
        gradients: list[Tensor],
        learning_rate: Tensor,
        weight_decay: float = 0,
        is_decay_decoupled: bool = True,
    ) -> None:
        adam(
            params=self._parameters,
            grads=gradients,
            exp_avgs=self._means,
            exp_avg_sqs=self._mean_squares,
            max_exp_avg_sqs=[],
            state_steps=self._step_counts,
            fused=True,
            decoupled_weight_decay=is_decay_decoupled,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=learning_rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )


def _split_like(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return consecutive views of `flat` with the shapes of `tensors`."""
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def _orthogonalize_matrices(matrices: Tensor, scale: float) -> None:
    """Set the singular values of `matrices` (count, rows, columns) to about `scale`, in place.

    Each Newton-Schulz iteration is X ← aX + (bA + cA²)X, with A = XXᵀ on the shorter side.
    """
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    is_tall = matrices.shape[1] > matrices.shape[2]
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    result = matrices / norms.clamp_(min=1e-7)
    for _ in range(NEWTON_SCHULZ_ITERATION_COUNT):
        gram = result.mT.bmm(result) if is_tall else result.bmm(result.mT)
        polynomial = gram.baddbmm(gram, gram, beta=b, alpha=c)
        factors = (result, polynomial) if is_tall else (polynomial, result)
        result = result.baddbmm(*factors, beta=a)
    torch.mul(result, scale, out=matrices)
