"""Checks that a recipe's networks can learn, run with the real trainer on a sample of breaths."""

from collections.abc import Iterator
from dataclasses import replace
from time import monotonic

import numpy as np
import torch

from vpp import matcher
from vpp.data.breaths import Breaths, sample_breaths
from vpp.doctor import cost
from vpp.doctor.finding import Finding
from vpp.doctor.machine import Machine
from vpp.doctor.shift import check_shift
from vpp.features import build_examples, choose_window
from vpp.models.threads import use_one_thread
from vpp.predictor import Predictor
from vpp.recipes import Recipe
from vpp.training.gpu_sizing import size_for_gpu
from vpp.training.planning import plan_trials
from vpp.training.preparation import check_user_code, describe_unused_options
from vpp.training.trainer import Trainer
from vpp.user_code import UserCodeError

BATCH_BREATHS = 4
MAX_STEPS = 1000
TARGET_MAE_FRACTION = 0.25  # of the MAE of the best constant prediction
MAX_SCALED_VALUE = 1e4


def check_networks(
    recipe: Recipe,
    train: Breaths,
    test_breath_count: int,
    machine: Machine,
    timeout_seconds: float = 20,
) -> Iterator[Finding]:
    """Yield the findings for each network of `recipe` on `train`, then its memory and time.

    `timeout_seconds` is divided among the networks for overfitting a batch, the only slow check.
    """
    try:
        if recipe.has_user_code:
            check_user_code(recipe, train)
            references = {name for network in recipe.networks for name in network.code}
            yield Finding("your code", "ok", f"Checked {', '.join(sorted(references))}.")
        for warning in describe_unused_options(recipe):
            yield Finding("options", "warn", warning)
        yield from _check_training(recipe, train, test_breath_count, machine, timeout_seconds)
    except UserCodeError as error:
        yield Finding("your code", "fail", str(error))


def _check_training(
    recipe: Recipe, train: Breaths, test_breath_count: int, machine: Machine, timeout_seconds: float
) -> Iterator[Finding]:
    has_scored_step = train.pad_to_window(train.scored, recipe.window).any(axis=1)
    subset = sample_breaths(train.take(np.flatnonzero(has_scored_step)))
    matches = matcher.match_blind(subset.without_pressure()) if recipe.match else None
    window = choose_window(train, recipe.window)
    sized_recipe = size_for_gpu(recipe, len(train), lambda: bool(machine.gpus))
    trials = plan_trials(sized_recipe, len(train), test_breath_count)
    costs = {}
    for name, trial in {trial.network.name: trial for trial in trials}.items():
        examples = build_examples(subset, matches, trial.feature_set, window)
        final_fit_trial = trial.model_copy(update={"fold": None})
        with use_one_thread():  # as in a trial
            costs[name] = cost.measure_cost(
                Trainer(final_fit_trial, examples, device=machine.device)
            )
            trainer = Trainer(final_fit_trial, examples, device=machine.device)
            findings = [
                check_scaling(trainer, examples.names),
                check_alignment(trainer, recipe, subset),
                check_gradients(trainer),
                check_overfits_one_batch(trainer, timeout_seconds / len(recipe.networks)),
            ]
        for finding in findings:
            yield finding._replace(check=f"{finding.check} ({name})")
    workload = cost.Workload(trials, costs, len(train), test_breath_count, recipe.trials_per_gpu)
    yield cost.check_memory(workload, machine)
    yield cost.check_running_time(workload, machine)


def check_scaling(trainer: Trainer, names: list[str]) -> Finding:
    """Return whether the scalers of `trainer` invert and bound the feature columns `names`."""
    model, data = trainer.model, trainer.data.breaths
    scalers = [
        (model.feature_scaler, data.features[data.scored], names),
        (model.pressure_scaler, data.pressure[data.labelled][:, None], ["pressure"]),
    ]
    max_by_column: dict[str, float] = {}
    for scaler, values, columns in scalers:
        scaled = scaler(values)
        tolerance = 1e-4 * (values.abs().amax(0) + scaler.centre.abs())
        is_invertible = ((scaler.invert(scaled) - values).abs() <= tolerance).all(0).tolist()
        if not all(is_invertible):
            detail = f"Scaling is not invertible for {columns[is_invertible.index(False)]}."
            advice = "Look for NaN or infinity in that column, then at `Scaler.invert`."
            return Finding("scaling", "fail", detail, advice)
        max_by_column |= dict(zip(columns, scaled.abs().amax(0).tolist(), strict=True))
    column = max(max_by_column, key=max_by_column.__getitem__)
    max_value = max_by_column[column]
    detail = f"Scaling is invertible. The maximum scaled value is {max_value:.3g}, in {column}."
    if max_value > MAX_SCALED_VALUE:
        return Finding("scaling", "warn", detail, "Clip that feature, or set scaler=standard.")
    return Finding("scaling", "ok", detail)


def check_gradients(trainer: Trainer) -> Finding:
    """Return a failure if a parameter of the model of `trainer` gets no finite gradient."""
    batch = trainer.data.breaths.take(trainer.data.train_indices[:BATCH_BREATHS]).drop_matches()
    parameters = dict(trainer.model.named_parameters())
    nonzero_names, non_finite_names = set(), []
    trainer.model.train()
    # A zero-initialized layer passes no gradient back until it is updated, and SOAP's first step
    # makes no update.
    for _ in range(4):
        trainer.train_batch(batch)
        gradients = {
            name: tensor.grad for name, tensor in parameters.items() if tensor.grad is not None
        }
        non_finite_names += [
            name for name, gradient in gradients.items() if not gradient.isfinite().all()
        ]
        nonzero_names |= {name for name, gradient in gradients.items() if gradient.any()}
    if non_finite_names:
        advice = "Lower learning_rate, and look for extreme values in the features."
        return Finding(
            "gradients", "fail", f"The gradient of {non_finite_names[0]} is not finite.", advice
        )
    if zero_names := [name for name in parameters if name not in nonzero_names]:
        detail = (
            f"No gradient reaches {len(zero_names)} of {len(parameters)} tensors, "
            f"starting with {zero_names[0]}."
        )
        advice = "Look for a layer that is unused, detached, frozen or saturated."
        return Finding("gradients", "fail", detail, advice)
    return Finding("gradients", "ok", f"Gradients reach all {len(parameters)} weight tensors.")


def check_overfits_one_batch(trainer: Trainer, timeout_seconds: float) -> Finding:
    """Return whether `trainer` reaches the target MAE on one batch within `timeout_seconds`.

    Matches are masked, since a network that copied them would pass without learning.
    """
    batch = trainer.data.breaths.take(trainer.data.train_indices[:BATCH_BREATHS]).drop_matches()
    truth = batch.pressure[batch.labelled]
    target_mae = TARGET_MAE_FRACTION * (truth - truth.median()).abs().mean().item()

    @torch.no_grad()
    def compute_mae() -> float:
        return (trainer.model.eval()(batch).pressure[batch.labelled] - truth).abs().mean().item()

    maes, step_count, deadline = [compute_mae()], 0, monotonic() + timeout_seconds
    while maes[-1] > target_mae and step_count < MAX_STEPS and monotonic() < deadline:
        trainer.model.train()
        for _ in range(5):
            trainer.train_batch(batch)
        step_count += 5
        maes.append(compute_mae())

    check = "overfit one batch"
    detail = (
        f"In {step_count} steps on {len(batch.scored)} breaths, the MAE went from "
        f"{maes[0]:.3g} to {maes[-1]:.3g}; the target is {target_mae:.3g}."
    )
    if maes[-1] <= target_mae:
        return Finding(check, "ok", detail)
    if not np.max(maes) < 10 * truth.abs().max().item():
        return Finding(check, "fail", detail, "It diverges. Lower learning_rate.")
    if step_count < MAX_STEPS and (step_count < 100 or min(maes) < 0.8 * maes[0]):
        return Finding(check, "skip", detail, "Timed out. Use a smaller width, or a GPU.")
    advice = "It cannot overfit one batch. Check learning_rate, dropout, width and the loss."
    return Finding(check, "fail", detail, advice)


def check_alignment(trainer: Trainer, recipe: Recipe, breaths: Breaths) -> Finding:
    """Return a failure if the labels or predictions of `trainer` are shifted in time.

    Labels are compared with `breaths`, and the predictor of `recipe` with the network's output.
    """
    batch = trainer.data.breaths.take(trainer.data.train_indices[:BATCH_BREATHS]).drop_matches()
    subset = breaths.take(slice(BATCH_BREATHS))

    def flatten_windows(windowed: torch.Tensor) -> np.ndarray:
        values = np.full(len(subset.id), np.nan)
        is_in_breath = subset.pad_to_window(np.ones(len(subset.id), bool), windowed.shape[1])
        values[subset.step < windowed.shape[1]] = windowed.detach().cpu().numpy()[is_in_breath]
        return values

    check = "prediction alignment"
    advice = "Look for an off-by-one between features, labels and outputs."
    label_finding = check_shift(check, "labels", subset, flatten_windows(batch.pressure), advice)
    if label_finding.verdict == "fail":
        return label_finding
    recipe_without_matcher = recipe.model_copy(update={"match": False})
    predicted = (
        Predictor.assemble(recipe_without_matcher, [trainer.export_member()], breaths)
        .predict(subset)
        .overridden
    )
    network_output = flatten_windows(trainer.model.eval()(batch).pressure)
    return check_shift(
        check, "predictions", replace(subset, pressure=network_output), predicted, advice
    )
