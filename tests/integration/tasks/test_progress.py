import pytest

from tasks import progress
from tasks.progress import EtaEstimator, logger, show_progress
from vpp.evaluation.durations import format_duration


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0.4, "0 s"), (59.6, "1 min 0 s"), (75, "1 min 15 s"), (9e4, "25 h 0 min")],
)
def test_format_duration_uses_two_largest_units(seconds, expected):
    assert format_duration(seconds) == expected


def test_eta_excludes_start_up_and_skipped_steps(monkeypatch):
    estimator = EtaEstimator(total=100)
    for now, steps in [(500, 10), (520, 10)]:
        monkeypatch.setattr(progress.time, "monotonic", lambda now=now: now)
        estimator.advance(steps)
    estimator.skip(60)
    assert estimator.format_eta() == "about 40 s left"


def test_log_message_is_one_verbatim_line_on_stderr(capsys):
    message = f"read: 160 training breaths (/data/[bold]:smile:/{'long name ' * 30}train.csv)"
    with show_progress():
        logger.info(message)
        logger.warning("train: 50%", extra={"has_bar": True})
    assert capsys.readouterr() == ("", f"{message}\ntrain: 50%\n")
