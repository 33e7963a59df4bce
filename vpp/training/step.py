"""One training step, for any device. Its shapes are static, and it reads no value to the host."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from vpp.models.batch import Batch
from vpp.models.model import PressureModel
from vpp.training.losses import compute_loss
from vpp.training.masking import mask_matches
from vpp.training.optimizers import build_optimizer

INITIAL_LOSS_SCALE = 2.0**10
MAX_LOSS_SCALE = 2.0**24
LOSS_SCALE_GROWTH = 2 ** (1 / 500)  # per step, so at most about 1 step in 500 overflows


class TrainingStep:
    """Updates `model` from one batch, with the optimizer and the loss in `model.config`.

    With `scale_loss`, the loss is scaled dynamically so that float16 gradients do not underflow.
    With `split_batch`, two CPU threads each compute the gradient of half a batch. The result does
    not depend on the number of cores, provided that `model` draws no random numbers.
    """

    def __init__(
        self, model: PressureModel, use_bfloat16: bool, scale_loss: bool, split_batch: bool = False
    ) -> None:
        self.model = model
        self.optimizer = build_optimizer(model, model.config)
        self.loss_scale = self.optimizer.gradient.new_full((), INITIAL_LOSS_SCALE)
        self._use_bfloat16 = use_bfloat16
        self._scale_loss = scale_loss
        self._split_batch = split_batch

    def __call__(self, batch: Batch) -> Tensor:
        """Run the step eagerly, and return [loss, reconstruction MAE] on the device."""
        losses = self.run_capturable_part(batch)
        self.run_host_part()
        return losses

    def run_capturable_part(self, batch: Batch) -> Tensor:
        """Compute the gradient, apply it if the optimizer is capturable, and return the losses."""
        config, gradient = self.model.config, self.optimizer.gradient
        if config.fill_gaps:
            batch = mask_matches(batch, config.hide)
        gradient.zero_()
        if self._split_batch:
            losses = self._accumulate_gradient_on_two_threads(batch)
        else:
            losses = self._compute_losses(batch)
            losses[0].backward(self.loss_scale if self._scale_loss else None)
        if self._scale_loss:
            self._unscale_gradient()
        if config.clip_gradient:
            norm = torch.linalg.vector_norm(gradient)
            gradient.div_(norm.div_(config.clip_gradient).clamp_(min=1))
        if self.optimizer.is_capturable:
            self.optimizer.step()
        return losses.detach()

    def run_host_part(self) -> None:
        """Apply the gradient, unless `run_capturable_part` did."""
        if not self.optimizer.is_capturable:
            self.optimizer.step()

    def get_state_tensors(self) -> list[Tensor]:
        """Return every tensor that `run_capturable_part` can change and a later step reads."""
        model = self.model
        return [*model.parameters(), *model.buffers(), *self.optimizer.state, self.loss_scale]

    def _compute_losses(self, batch: Batch) -> Tensor:
        output = self.model(batch, self._use_bfloat16)
        return torch.stack(compute_loss(output, batch, self.model.config))

    def _accumulate_gradient_on_two_threads(self, batch: Batch) -> Tensor:
        """Add the mean gradient of the two halves of `batch`, and return their mean losses."""
        parameters = self.optimizer.parameters

        def differentiate_half(half: Batch) -> tuple[Tensor, Tensor]:
            losses = self._compute_losses(half) / 2
            gradients = torch.autograd.grad(losses[0], parameters, materialize_grads=True)
            return losses, torch.cat([gradient.flatten() for gradient in gradients])

        first, second = (
            Batch(*half) for half in zip(*(f.tensor_split(2) for f in batch), strict=True)
        )
        with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            future = pool.submit(differentiate_half, second)
            (losses, gradient), (other_losses, other_gradient) = (
                differentiate_half(first),
                future.result(),
            )
        self.optimizer.gradient.add_(gradient + other_gradient)
        return losses + other_losses

    def _unscale_gradient(self) -> None:
        """Divide the gradient by `loss_scale`. On overflow, zero it and halve the scale.

        Skipping the optimizer, as `torch.amp.GradScaler` does, would need a host read. At a scale
        of 1 a non-finite gradient is kept, so that the trial is reported as diverged.
        """
        gradient, scale = self.optimizer.gradient, self.loss_scale
        has_overflowed = ~gradient.div_(scale).sum().isfinite()
        gradient.masked_fill_(has_overflowed & (scale > 1), 0)
        scale.mul_(torch.where(has_overflowed, 0.5, LOSS_SCALE_GROWTH)).clamp_(1, MAX_LOSS_SCALE)
