"""The feature sets in pandas: the reference for the tests, and the benchmark's baseline."""

import numpy as np
import pandas as pd

from vpp.data.breaths import Breaths
from vpp.rig import COMPLIANCES, RESISTANCES


def to_frame(breaths: Breaths) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "breath_id": breaths.repeat_per_step(breaths.breath_id),
            "R": breaths.repeat_per_step(breaths.resistance),
            "C": breaths.repeat_per_step(breaths.compliance),
            "time_step": breaths.time_step,
            "u_in": breaths.u_in,
            "u_out": breaths.u_out.astype(float),
        }
    )


def compute_raw_features(frame: pd.DataFrame) -> dict[str, pd.Series]:
    columns = dict(frame[["time_step", "u_in", "u_out"]].items())
    columns |= {f"R_{r}": frame.R.eq(r) for r in RESISTANCES}
    return columns | {f"C_{c}": frame.C.eq(c) for c in COMPLIANCES}


def compute_compact_features(frame: pd.DataFrame) -> dict[str, pd.Series]:
    dt = _compute_dt(frame)
    volume = (frame.u_in * dt).groupby(frame.breath_id).cumsum()
    lags = _compute_lags(frame, 2)
    return {
        **compute_raw_features(frame),
        **_encode_lung_pairs(frame),
        **lags,
        "dt": dt,
        "u_in_log": np.log(1 + frame.u_in),
        "u_in_stop": frame.u_in.map({0: -1, 100: 1}).fillna(0),
        "u_in_diff_1": frame.u_in - lags["u_in_lag_1"],
        "volume_log": np.log(1 + volume),
        "elastic": volume / frame.C,
        "resistive": (frame.u_in * frame.R) ** 0.5,
    }


def compute_winners_features(frame: pd.DataFrame) -> dict[str, pd.Series]:
    u_in, dt, lags = frame.groupby("breath_id").u_in, _compute_dt(frame), _compute_lags(frame, 4)
    return {
        **compute_raw_features(frame),
        **_encode_lung_pairs(frame),
        **lags,
        **{f"u_in_diff_{lag}": frame.u_in - lags[f"u_in_lag_{lag}"] for lag in range(1, 5)},
        "dt": dt,
        "u_in_sum": u_in.cumsum(),
        "u_in_integral": (frame.u_in * dt).groupby(frame.breath_id).cumsum(),
        "u_in_max": u_in.transform("max"),
        "u_in_below_max": u_in.transform("max") - frame.u_in,
        "u_in_below_mean": u_in.transform("mean") - frame.u_in,
    }


def compute_autoencoder_features(frame: pd.DataFrame) -> dict[str, pd.Series]:
    u_in, lags = frame.groupby("breath_id").u_in, _compute_lags(frame, 7)
    time_weighted_u_in = (frame.time_step * frame.u_in).groupby(frame.breath_id)
    return {
        **compute_raw_features(frame),
        **lags,
        **_compute_phase_statistics(frame, "inhale", u_out=0),
        **_compute_phase_statistics(frame, "exhale", u_out=1),
        **{
            f"u_in_ratio_{lag}": (frame.u_in / lags[f"u_in_lag_{lag}"]).fillna(1).clip(-2, 2) - 1
            for lag in (1, 3, 5, 7, -1, -3, -5, -7)
        },
        "late_sum": time_weighted_u_in.cumsum(),
        "late_sum_left": time_weighted_u_in.transform("sum") - time_weighted_u_in.cumsum(),
        "early_sum": ((1.5 - frame.time_step) * frame.u_in).groupby(frame.breath_id).cumsum(),
        "step": u_in.cumcount(),
        "inverse_R4": 1 / frame.R**4,
        "u_in_rolling_mean": u_in.rolling(5, min_periods=1).mean().droplevel(0),
    }


def compute_timing_features(frame: pd.DataFrame) -> dict[str, pd.Series]:
    breaths = frame.groupby("breath_id")
    intervals = breaths.time_step.diff().where(breaths.cumcount() < 28)
    intervals = intervals.where(breaths.time_step.transform("size") > 1, 0.033)

    def aggregate_by_breath(values: pd.Series, statistic: str) -> pd.Series:
        return values.groupby(frame.breath_id).transform(statistic)

    median = aggregate_by_breath(intervals, "median")
    return dict(frame[["time_step", "u_in", "u_out"]].items()) | {
        "dt_median": median,
        "dt_min": aggregate_by_breath(intervals, "min"),
        "dt_jitter_log": np.log(aggregate_by_breath((intervals - median).abs(), "median") + 2e-5),
        "dt_excess_log": np.log(aggregate_by_breath(intervals - median, "max") + 2e-5),
    }


PANDAS_FEATURE_SETS = {
    "raw": compute_raw_features,
    "compact": compute_compact_features,
    "timing": compute_timing_features,
    "winners": compute_winners_features,
    "autoencoder": compute_autoencoder_features,
}


def _compute_dt(frame: pd.DataFrame) -> pd.Series:
    return frame.groupby("breath_id").time_step.diff().fillna(0)


def _compute_lags(frame: pd.DataFrame, max_lag: int) -> dict[str, pd.Series]:
    u_in = frame.groupby("breath_id").u_in
    return {
        f"u_in_lag_{lag}": u_in.shift(lag).fillna(0) for lag in range(-max_lag, max_lag + 1) if lag
    }


def _encode_lung_pairs(frame: pd.DataFrame) -> dict[str, pd.Series]:
    return {f"R_{r}_C_{c}": frame.R.eq(r) & frame.C.eq(c) for r in RESISTANCES for c in COMPLIANCES}


def _compute_phase_statistics(frame: pd.DataFrame, phase: str, u_out: int) -> dict[str, pd.Series]:
    u_in = frame[frame.u_out == u_out].groupby("breath_id").u_in
    table = u_in.agg(["count", "std", "skew", "mean", "min", "max", "median", "first", "last"])
    for percent in (20, 25, 50, 90, 95):
        table[f"q{percent}"] = u_in.quantile(percent / 100)
    return {f"{phase}_{name}": frame.breath_id.map(table[name]).fillna(0) for name in table}
