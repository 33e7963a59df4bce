"""Draw the figure in docs/matcher.md: python docs/images/decoded_breath.py"""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from vpp.matcher import Method, match_blind
from vpp.report.canvas import BLUE, GREEN, GREY, INK, ORANGE, STYLE
from vpp.simulator import simulate

METHOD_STYLES = {
    Method.FIRST_STEP: ("step 0", INK, "D"),
    Method.PI: ("PI run", BLUE, "o"),
    Method.NOISE: ("under noise", ORANGE, "^"),
    Method.GAP: ("across a gap", GREEN, "s"),
}


def main() -> None:
    breaths = simulate(2000)
    matches = match_blind(breaths.without_pressure())
    # Select the breath whose matches are spread most evenly over the methods.
    methods = breaths.pad_to_window(matches.method, 32)
    method_counts = np.array(
        [np.minimum((methods == method).sum(axis=1), 6) for method in METHOD_STYLES]
    )
    indices = np.array([method_counts.prod(axis=0).argmax()])
    breath, breath_matches = breaths.take(indices), matches.take(indices)
    time, inhale_mask = breath.time_step, breath.scored

    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    u_in_axes, pressure_axes = figure.subplots(2, sharex=True)
    u_in_axes.set(title="Given: u_in", ylabel="%")
    u_in_axes.plot(time[inhale_mask], breath.u_in[inhale_mask], color=GREY, marker=".")
    kp, ki, target = breath_matches.kp[0], breath_matches.ki[0], breath_matches.target[0]
    gains = f"kp = {kp:g}, ki = {ki:g}, target = {target:g}"
    pressure_axes.set(title=f"Decoded: {gains}", ylabel="cmH₂O", xlabel="time_step, s")
    pressure_axes.plot(
        time[inhale_mask], breath.truth[inhale_mask], color=GREY, label="true pressure (simulated)"
    )
    for method, (label, colour, marker) in METHOD_STYLES.items():
        step_mask = breath_matches.method == method
        pressure_axes.plot(
            time[step_mask],
            breath_matches.pressure[step_mask],
            marker,
            color=colour,
            label=label,
            ms=5,
        )
    figure.legend(loc="outside lower center", ncols=5)
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    with matplotlib.rc_context(STYLE):
        main()
