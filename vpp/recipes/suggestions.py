"""Suggestions for an unknown key or value."""

from collections.abc import Collection
from difflib import get_close_matches

_MIN_SIMILARITY = 0.75  # "lsmt" and "lstm"; unrelated names with a common suffix score less

# The names that other libraries use. They are suggested, never accepted.
_SYNONYMS = {
    "learning_rate": ("lr", "max_lr"),
    "width": ("hidden", "hidden_size", "hidden_dim", "units", "d_model"),
    "layers": ("depth",),
    "heads": ("nhead", "num_heads"),
    "batch_size": ("bs", "batch"),
    "weight_decay": ("wd",),
    "clip_gradient": ("clip", "grad_clip", "max_grad_norm"),
    "architecture": ("arch", "model"),
    "mixed_precision": ("amp",),
    "folds": ("n_splits", "cv"),
    "first_seed": ("seed", "random_state"),
    "smooth_l1": ("huber",),
    "mae": ("l1",),
    "mse": ("l2",),
}


def format_suggestion(name: object, choices: Collection[str]) -> str:
    """Return a message that lists `choices`, led by the one that `name` likely means, if any."""
    text = name.lower() if isinstance(name, str) else ""
    matches = [choice for choice in choices if text in _SYNONYMS.get(choice, ())]
    matches = matches or get_close_matches(text, choices, n=1, cutoff=_MIN_SIMILARITY)
    listing = f"Choose from: {', '.join(choices)}."
    return f"Did you mean {matches[0]!r}? {listing}" if matches else listing
