"""Constants of the rig that recorded the breaths.

Most breaths were driven by a PI controller:

    error    = target − pressure
    integral += weight·(error − integral),  weight = dt/(dt + 0.5)
    u_in     = clip(clip(kp·error + ki·integral) + noise),  clipping to 0…100
"""

from typing import TypeVar

import numpy as np

Values = TypeVar("Values", float, np.ndarray)

# The sensor reads PRESSURE_MIN + PRESSURE_STEP·level. The step usually quoted,
# 0.07030214545121005, drifts by 6e-12 over the range, which is too much for exact decoding.
PRESSURE_MIN = -1.8957442945646519
PRESSURE_STEP = 0.07030214545121616
LEVEL_COUNT = 950
PRESSURE_MAX = PRESSURE_MIN + PRESSURE_STEP * (LEVEL_COUNT - 1)

U_IN_MAX = 100.0
RESISTANCES = (5, 20, 50)
COMPLIANCES = (10, 20, 50)

# The controller's clock is time_step plus an offset of up to one step. Both count in ticks.
CLOCK_TICK = 2.0**-22
INHALE_SECONDS = 1.0

# The values of kp and of ki.
GAINS = (0.0, 0.01, *(tenths / 10 for tenths in range(1, 10)), *map(float, range(1, 11)))
TARGETS = (10.0, 15.0, 20.0, 25.0, 30.0, 35.0)
INTEGRAL_SECONDS = 0.5
# Only breaths with these (kp, ki) had noise added to the controller's output.
NOISY_GAINS = ((0.0, 1.0), (0.0, 2.0), (0.0, 3.0), (0.0, 4.0), (1.0, 0.5), (1.0, 3.0), (2.0, 4.0))

# The target rises from PEEP to its full value in the clock's first 1/33 s.
PEEP = 5.0
TARGET_RISES_PER_SECOND = 33.0

# From REFILL_START on the clock, most exhales have
# u_in = REFILL_U_IN·(1 − exp(−REFILL_RATE·(clock − REFILL_START))).
REFILL_START = 1.5
REFILL_U_IN = 5.0
REFILL_RATE = 5.0


def convert_to_pressure(level: Values) -> Values:
    """Return the pressure in cmH₂O at the sensor's `level`."""
    return PRESSURE_MIN + PRESSURE_STEP * level


def convert_to_level(pressure: Values) -> Values:
    """Return the unrounded sensor level of `pressure`."""
    return (pressure - PRESSURE_MIN) / PRESSURE_STEP


def round_to_tick(seconds: Values) -> Values:
    """Return the multiple of CLOCK_TICK that is nearest to `seconds`."""
    return np.rint(seconds / CLOCK_TICK) * CLOCK_TICK


def snap_to_grid(pressure: np.ndarray) -> np.ndarray:
    """Return the nearest pressure that the sensor can read, for each value of `pressure`."""
    level = np.rint(convert_to_level(np.asarray(pressure, np.float64)))
    return convert_to_pressure(np.clip(level, 0, LEVEL_COUNT - 1))


def is_on_sensor_grid(pressure: np.ndarray) -> bool:
    """Return whether over 99% of `pressure` is on the sensor's grid. Two decimals suffice."""
    return bool((np.abs(pressure - snap_to_grid(pressure)) < PRESSURE_STEP / 10).mean() > 0.99)
