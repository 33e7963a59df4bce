"""A closed-loop simulation of the rig, for the demo, the tests and the benchmarks."""

import numpy as np

from vpp import rig
from vpp.data.breaths import Breaths
from vpp.simulator.controllers import Controllers
from vpp.simulator.lungs import LungModel
from vpp.simulator.timing import STEP_COUNT, draw_times


def simulate(
    breath_count: int,
    seed: int = 0,
    *,
    non_pi_fraction: float = 0.01,
    off_list_fraction: float = 0.0,
) -> Breaths:
    """Return `breath_count` simulated breaths of 80 steps, with their pressures.

    `non_pi_fraction` of them are driven by a controller other than PI, and
    `off_list_fraction` by a PI controller whose gains or target the real rig never used.
    """
    rng = np.random.default_rng(seed)
    lungs = LungModel(rng, breath_count)
    controllers = Controllers(rng, breath_count, non_pi_fraction, off_list_fraction)
    time_step, offset = draw_times(rng, controllers.is_reset)
    clock = time_step + offset

    u_out = clock > rig.INHALE_SECONDS
    u_in, pressure = np.empty_like(clock), np.empty_like(clock)
    for step in range(STEP_COUNT):
        dt = time_step[step] - time_step[step - 1] if step else np.zeros(breath_count)
        pressure[step] = rig.snap_to_grid(lungs.pressure)
        u_in[step] = controllers.compute_u_in(pressure[step], clock[step], dt)
        lungs.advance_step(u_in[step], u_out[step])

    rows = np.arange(breath_count * STEP_COUNT)
    return Breaths(
        length=np.full(breath_count, STEP_COUNT),
        breath_id=np.arange(1, breath_count + 1),
        resistance=lungs.resistance,
        compliance=lungs.compliance,
        id=rows + 1,
        row=rows,
        time_step=time_step.T.ravel(),
        u_in=u_in.T.ravel(),
        u_out=u_out.T.ravel(),
        pressure=pressure.T.ravel(),
    )
