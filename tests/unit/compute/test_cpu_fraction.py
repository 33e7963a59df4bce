import pytest

from tasks.compute.device import compute_cpu_fraction


@pytest.mark.parametrize(
    ("trial_count", "core_count", "expected_concurrency"),
    [(5, 2, 3), (4, 2, 2), (1, 2, 2), (5, 1, 1), (5, 4, 5), (7, 2, 2), (5, 16, 16)],
)
def test_cpu_fraction_avoids_idle_cores(trial_count, core_count, expected_concurrency):
    fraction = compute_cpu_fraction(trial_count, core_count)
    assert core_count / fraction == pytest.approx(expected_concurrency, rel=1e-3)
    assert expected_concurrency * fraction <= core_count
