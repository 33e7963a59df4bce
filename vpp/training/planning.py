"""Expansion of a recipe into trials. Does not import torch."""

from math import ceil, log2, sqrt

from vpp.models.trial import Trial
from vpp.recipes import Network, Recipe

# Pseudo-labelled test breaths per training breath in an epoch. Bounds the cost of an epoch.
MAX_TEST_TO_TRAIN_RATIO = 3
# With fewer matched steps than this, as in a rounded file, pre-training has too few labels.
MIN_PRETRAINING_MATCHED_FRACTION = 0.3
# With "auto", epochs = constant / √breaths. A pre-trained network needs fewer.
_EPOCH_CONSTANT = 760
_FINE_TUNING_EPOCH_CONSTANT = 220
_MIN_FINE_TUNING_EPOCHS = 4  # only fine-tuning has labels for the unmatched steps
# Epochs × breaths, per unit of `pretrain_ratio`. With many labels, fine-tuning gains more.
_MAX_AUTO_PRETRAINING_SAMPLE_COUNT = 30_000
# From here, fine-tuning has enough steps for larger batches, which cost less for each breath.
_MIN_LARGE_BATCH_BREATH_COUNT = 50_000
_AUTO_WIDTH = 32  # `size_for_gpu` replaces "auto" earlier, where it applies
_MATCH_DEPENDENT_KEYS = ("fill_gaps", "focus_on_gaps", "test_labels")


def plan_trials(
    recipe: Recipe,
    train_breath_count: int,
    test_breath_count: int = 0,
    matched_fraction: float = 1,
) -> list[Trial]:
    """Return one trial for each network, fold and seed of `recipe`.

    The breath counts determine `epochs` and `batch_size` where those are "auto".
    `matched_fraction`, of the training breaths' scored steps, decides whether to pre-train.
    """
    folds = [*range(recipe.folds), *([None] if recipe.final_fit else [])]
    can_pretrain = recipe.match and matched_fraction >= MIN_PRETRAINING_MATCHED_FRACTION
    trials = []
    for network in recipe.networks:
        network = _normalize_network(network, recipe.match, can_pretrain)
        epochs, pretrain_ratio = _resolve_epochs(network, train_breath_count, test_breath_count)
        trials += [
            Trial(
                network=network.model_copy(update={"pretrain_ratio": pretrain_ratio}),
                fold=fold,
                folds=recipe.folds,
                seed=recipe.first_seed + seed_offset,
                epochs=epochs,
                batch_size=_resolve_batch_size(network, train_breath_count),
                extra_columns=tuple(recipe.extra_columns),
            )
            for fold in folds
            for seed_offset in range(recipe.seeds)
        ]
    return trials


def _normalize_network(network: Network, use_matcher: bool, can_pretrain: bool) -> Network:
    # `weight` is reset, so that changing a blend weight does not invalidate cached trials.
    overrides = {"weight": 1.0, "pretrain_ratio": network.pretrain_ratio * can_pretrain}
    if not isinstance(network.width, int):
        overrides["width"] = _AUTO_WIDTH
    if not use_matcher:
        overrides |= dict.fromkeys(_MATCH_DEPENDENT_KEYS, False)
    return network.model_copy(update=overrides)


def _resolve_epochs(
    network: Network, train_breath_count: int, test_breath_count: int
) -> tuple[int, float]:
    """Return the epochs and `pretrain_ratio`. More test breaths never shorten fine-tuning."""
    if network.epochs != "auto":
        return network.epochs, network.pretrain_ratio
    max_test_count = MAX_TEST_TO_TRAIN_RATIO * train_breath_count * network.test_labels
    epoch_size = train_breath_count + min(max_test_count, test_breath_count)
    if not network.pretrain_ratio:
        return min(100, max(2, round(_EPOCH_CONSTANT / sqrt(epoch_size)))), 0
    epochs = round(_FINE_TUNING_EPOCH_CONSTANT / sqrt(train_breath_count))
    epochs = min(100, max(_MIN_FINE_TUNING_EPOCHS, epochs))
    max_sample_count = network.pretrain_ratio * _MAX_AUTO_PRETRAINING_SAMPLE_COUNT
    return epochs, min(network.pretrain_ratio, ceil(max_sample_count / epoch_size) / epochs)


def _resolve_batch_size(network: Network, train_breath_count: int) -> int:
    """With "auto", return from 32 for hundreds of breaths to 256."""
    if network.batch_size != "auto":
        return network.batch_size
    if network.pretrain_ratio and train_breath_count >= _MIN_LARGE_BATCH_BREATH_COUNT:
        return 256
    return 2 ** min(8, max(5, round(log2(train_breath_count) / 3 + 1.75)))
