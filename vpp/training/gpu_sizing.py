"""The values of "auto" hyperparameters on a GPU. Does not import torch."""

from collections.abc import Callable

from vpp.recipes import Recipe

# With fewer breaths, "auto" is the same on every device.
MIN_TRAIN_BREATH_COUNT = 10_000
# cuDNN's persistent RNN kernels apply up to a width of 128.
GPU_SIZES = {"width": 128, "batch_size": 512, "epochs": 20}


def size_for_gpu(recipe: Recipe, train_breath_count: int, has_gpu: Callable[[], bool]) -> Recipe:
    """Return `recipe` with GPU_SIZES in place of "auto", if the data is large and `has_gpu()`.

    `has_gpu` can be slow, so it is called only if its result matters.
    """
    overrides = [
        {key: size for key, size in GPU_SIZES.items() if getattr(network, key) == "auto"}
        for network in recipe.networks
    ]
    if train_breath_count < MIN_TRAIN_BREATH_COUNT or not any(overrides) or not has_gpu():
        return recipe
    networks = [
        network.model_copy(update=sizes)
        for network, sizes in zip(recipe.networks, overrides, strict=True)
    ]
    return recipe.model_copy(update={"networks": networks})
