"""Small recipes, trainers and breath transformations for the tests of networks."""

from dataclasses import replace

import numpy as np

from vpp.data.breaths import Breaths
from vpp.features import build_examples
from vpp.matcher import match_blind
from vpp.recipes import list_built_in_recipes, load_recipe
from vpp.training.planning import plan_trials
from vpp.training.trainer import Trainer

TINY_OVERRIDES = {
    "folds": 2,
    "seeds": 1,
    "epochs": 2,
    "width": 16,
    "layers": 1,
    "batch_size": 16,
    "pretrain_ratio": 0,
}
BUILT_IN_NETWORKS = [
    (name, network_index)
    for name in list_built_in_recipes()
    for network_index in range(len(load_recipe(name).networks))
]


def make_tiny_recipe(name="quick", **overrides):
    return load_recipe(name, TINY_OVERRIDES | overrides)


def make_trainer(recipe, train, test=None, index=0, device="cpu"):
    """Return a trainer for the trial at `index` of `recipe`, after its pre-training if any."""
    trial = plan_trials(recipe, len(train))[index]
    train, test = (
        breaths and build_examples(breaths, match_blind(breaths), trial.network.features, 32)
        for breaths in (train, test)
    )
    pretrained = None
    if trial.pretraining:
        pretrainer = Trainer(trial.pretraining, train, test, device)
        pretrained = train_to_completion(pretrainer).export_member()
    return Trainer(trial, train, test, device, pretrained)


def train_to_completion(trainer):
    list(trainer.train_epochs())
    return trainer


def has_equal_weights(trainer, other_trainer):
    other_weights = other_trainer.model.state_dict()
    return all(
        tensor.equal(other_weights[name]) for name, tensor in trainer.model.state_dict().items()
    )


def truncate_breaths(breaths, lengths):
    row_mask = breaths.step < breaths.repeat_per_step(lengths)
    columns = {name: getattr(breaths, name)[row_mask] for name in Breaths.PER_STEP}
    return replace(breaths, length=lengths, **columns)


def resize_inhale(breath, step_count):
    """Return the single `breath` as one inhale of `step_count` steps."""
    columns = {name: np.resize(getattr(breath, name), step_count) for name in Breaths.PER_STEP}
    columns |= {"time_step": np.arange(step_count) / 32, "u_out": np.zeros(step_count, bool)}
    return replace(breath, length=np.array([step_count]), **columns)
