"""Typical preprocessing and input mistakes, as functions from `Breaths` to `Breaths`."""

from dataclasses import replace

import numpy as np

from vpp.data.breaths import Breaths


def select_rows(breaths, row_mask):
    columns = {
        name: column[row_mask]
        for name in Breaths.PER_STEP
        if (column := getattr(breaths, name)) is not None
    }
    length = np.add.reduceat(row_mask, breaths.bounds[:-1], dtype=np.int64)
    return replace(breaths, length=length, **columns)


def truncate_breaths(breaths, step_count):
    return select_rows(breaths, breaths.step < step_count)


def upsample_breaths(breaths, factor):
    """Repeat each row `factor` times, at evenly spaced times."""
    columns = {
        name: np.repeat(column, factor)
        for name in Breaths.PER_STEP
        if (column := getattr(breaths, name)) is not None
    }
    rows = np.arange(factor * len(breaths.id))
    periods = breaths.repeat_per_step(breaths.time_step[breaths.bounds[:-1] + 1])
    time_step = columns["time_step"] + np.repeat(periods, factor) * (rows % factor) / factor
    columns |= {"id": rows + 1, "row": rows, "time_step": time_step}
    return replace(breaths, length=factor * breaths.length, **columns)


def drop_start(breaths, step_count, reset_time=False):
    remaining = select_rows(breaths, breaths.step >= step_count)
    offset = remaining.repeat_per_step(remaining.time_step[remaining.bounds[:-1]]) * reset_time
    return replace(remaining, time_step=remaining.time_step - offset)


def cast_inputs(breaths, dtype):
    return replace(
        breaths,
        u_in=breaths.u_in.astype(dtype).astype(np.float64),
        time_step=breaths.time_step.astype(dtype).astype(np.float64),
    )


# For each change that a model must reject: the function, and the column that the error names.
UNSUITABLE_INPUTS = {
    "90_hz": (lambda b: upsample_breaths(b, 3), "time_step"),
    "24_hz": (lambda b: replace(b, time_step=0.042 * b.step), "time_step"),
    "every_second_row": (lambda b: select_rows(b, b.step % 2 == 0), "time_step"),
    "two_rows_of_three": (lambda b: select_rows(b, b.step % 3 < 2), "time_step"),
    "minutes": (lambda b: replace(b, time_step=b.time_step / 60), "time_step"),
    "time_from_file_start": (
        lambda b: replace(b, time_step=b.time_step + 2.7 * b.repeat_per_step(b.breath_id)),
        "time_step",
    ),
    "without_first_row": (lambda b: drop_start(b, 1), "time_step"),
    "without_start_from_zero": (lambda b: drop_start(b, 12, reset_time=True), "u_out"),
    "inverted_u_out": (lambda b: replace(b, u_out=~b.u_out), "u_out"),
    "inhale_past_window": (lambda b: replace(b, u_out=b.step >= 45), "u_out"),
    "second_inhale": (lambda b: replace(b, u_out=b.u_out | (b.step == 10)), "u_out"),
    "u_in_as_fraction": (lambda b: replace(b, u_in=b.u_in / 100), "u_in"),
    "u_in_log1p": (lambda b: replace(b, u_in=np.log1p(b.u_in)), "u_in"),
    "u_in_square_root": (lambda b: replace(b, u_in=np.sqrt(b.u_in)), "u_in"),
    "unseen_compliance": (lambda b: replace(b, compliance=np.full(len(b), 30.0)), "C"),
    "unseen_resistance": (lambda b: replace(b, resistance=np.full(len(b), 7.0)), "R"),
}
