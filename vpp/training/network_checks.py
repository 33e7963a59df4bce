"""Checks of a user's network, with the real trainer on the CPU, before a run starts."""

import torch
from torch import Tensor

from vpp.features import Examples
from vpp.models.model import PressureModel
from vpp.models.threads import use_one_thread
from vpp.models.trial import Trial
from vpp.training.trainer import Trainer
from vpp.user_code import UserCodeError, report_errors

BATCH_BREATH_COUNT = 4
TOLERANCE = 1e-3  # relative to the largest output


def check_user_network(trial: Trial, examples: Examples) -> None:
    """Raise UserCodeError unless the network of `trial` can train, predict and be reloaded."""
    code = trial.network.get_code(trial.network.architecture)

    def require_condition(condition: object, requirement: str) -> None:
        if not condition:
            raise UserCodeError(f"{code.reference} must {requirement}.")

    def is_close(actual: Tensor, expected: Tensor) -> bool:
        return bool((actual - expected).abs().max() <= TOLERANCE * expected.abs().max())

    with use_one_thread(), torch.random.fork_rng(devices=[]):
        trainer = Trainer(trial.model_copy(update={"fold": None}), examples)
        model, indices = trainer.model.eval(), trainer.data.train_indices
        batch = trainer.data.breaths.take(indices[:BATCH_BREATH_COUNT])
        inputs = model.feature_scaler(batch.features)
        other_inputs = model.feature_scaler(trainer.data.breaths.take(indices[-1:]).features)
        with torch.no_grad():
            hidden = model.body(inputs.clone()).hidden
            require_condition(hidden.isfinite().all(), "return finite values; got NaN or infinity")
            require_condition(
                is_close(model.body(inputs.clone()).hidden, hidden),
                "be deterministic in evaluation mode; two calls gave different outputs. Apply "
                "dropout and noise only if self.training",
            )
            mixed_inputs = torch.cat([other_inputs.expand_as(inputs[1:]), inputs[-1:]])
            require_condition(
                is_close(model.body(mixed_inputs).hidden[-1], hidden[-1]),
                "compute each breath from that breath alone; its output changes with the other "
                "breaths in the batch. Pass batch_first=True to recurrent and attention layers",
            )
            reloaded = PressureModel(trial.network, model.column_count).eval()
            with report_errors(code, "to load its own weights into a new instance"):
                reloaded.load_state_dict(model.state_dict())
            require_condition(
                is_close(reloaded.body(inputs.clone()).hidden, hidden),
                "keep its random initial values in parameters or buffers; a new instance with "
                "the same state_dict gave different outputs. Use nn.ModuleList and register_buffer",
            )
        model.train()
        with report_errors(code, "in a training step"):
            trainer.train_batch(batch)
        require_condition(
            trainer.step.optimizer.gradient.isfinite().all(),
            "have finite gradients; got NaN or infinity in its first training step",
        )
