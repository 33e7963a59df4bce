"""Data augmentation that masks matches, since the matcher leaves too few gaps to train on."""

import torch

from vpp.models.batch import Batch

# Probabilities, given that a breath is selected for masking.
MASK_ALL_PROBABILITY = 0.2  # mask every match
MASK_SUFFIX_PROBABILITY = 0.4  # mask every match after a random step, as when the valve closes
MASK_CLIPPED_PROBABILITY = 0.7  # mask the clipped steps, where most real gaps are
MASK_CLOCK_PROBABILITY = 0.3  # mask the clock offset too, given that every match is masked


def mask_matches(batch: Batch, fraction: float) -> Batch:
    """Return `batch` with matches set to NaN in `fraction` of its breaths, imitating real gaps."""
    (breath_count, step_count), device = batch.scored.shape, batch.scored.device
    selection_draw, position_draw, length_draw, suffix_draw, clipped_draw = torch.rand(
        5, breath_count, 1, device=device
    )
    offset = torch.arange(step_count, device=device) - position_draw * step_count
    is_unmatched = batch.matched_pressure.isnan()

    # Batches are shuffled, so the previous breath's gaps are those of a random real breath.
    neighbour_mask = (is_unmatched & batch.scored).roll(1, dims=0)
    span_mask = torch.where(
        suffix_draw < MASK_SUFFIX_PROBABILITY,
        offset >= 0,
        offset.abs() < 0.5 + length_draw**2 * step_count / 2,
    )
    clipped_mask = batch.clipped & (clipped_draw < MASK_CLIPPED_PROBABILITY)
    step_mask = (
        (selection_draw < fraction) & (neighbour_mask | span_mask | clipped_mask) & ~is_unmatched
    )

    # A breath without matches has no kp, ki or target, but its exhale usually gives the clock.
    breath_mask = selection_draw < fraction * MASK_ALL_PROBABILITY
    controller_mask = (torch.arange(4, device=device) < 3) | (
        position_draw < MASK_CLOCK_PROBABILITY
    )
    return batch._replace(
        decoded=batch.decoded.masked_fill((breath_mask | step_mask)[..., None], torch.nan),
        controller=batch.controller.masked_fill(breath_mask & controller_mask, torch.nan),
    )
