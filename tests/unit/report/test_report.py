import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from tests.support.finished_run import make_run_record, make_trial_record, predict_with_noise
from vpp.report import render_report, select_example_breaths, tables
from vpp.simulator import simulate


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += f" {data}"


@pytest.fixture(scope="module")
def breaths():
    return simulate(30)


def test_report_contains_metrics_and_no_external_resources(breaths):
    prediction = predict_with_noise(breaths)
    record = make_run_record(breaths, prediction, simulated=True)
    html = render_report(record, breaths, prediction)
    page, evaluation = ParsedPage(html), record.evaluation
    expected = [
        f"{evaluation.mae:.4f} out-of-fold MAE",
        f"{evaluation.by_stage['match'] - evaluation.by_stage['networks']:+.4f}",
        f"0 {(prediction.matched & breaths.scored).sum()} {evaluation.matched_share:.1%}",
        *(f"{lung.steps} {lung.mae:.4f}" for lung in evaluation.by_lung),
        "lstm-fold0-seed0 3 1 min 15 s 0.5000 0.6000",
        "Simulated breaths",
        "folds: 5",
        "train 1 min 30 s",
    ]
    assert [text for text in expected if text not in page.text] == []
    assert len(re.findall(r"Breath \d+ · R", page.text)) == 6
    assert all(link.startswith("#") for link in page.links)
    assert not re.search(r"url\((?!#)|@import|<script", html)


def test_report_escapes_user_supplied_text(breaths):
    name = '<script>x</script><img src="y"> $\\z$ {{ 1 + 1 }}'
    prediction = predict_with_noise(breaths)
    text_fields = dict.fromkeys(["name", "train", "test"], name) | {
        "recipe": f"# {name}\nnetworks: []\n"
    }
    record = make_run_record(
        breaths, prediction, **text_fields, trials=[make_trial_record([1], [1], name)]
    )
    page = ParsedPage(render_report(record, breaths, prediction))
    assert page.text.count(name) == 6
    assert not {"script", "img"} & set(page.tags)


def test_select_example_breaths_returns_quartiles_and_highest_mae(breaths):
    error = np.random.default_rng(0).permutation(len(breaths))
    pressure = breaths.pressure + breaths.repeat_per_step(error)
    typical, worst = select_example_breaths(
        breaths, replace(predict_with_noise(breaths), pressure=pressure)
    )
    assert (list(error[typical]), list(error[worst])) == ([8, 15, 22], [29, 28, 27])


def test_unmatched_rows_partition_total_error(breaths):
    prediction = predict_with_noise(breaths)
    method = np.where(breaths.repeat_per_step(breaths.breath_id) <= 2, 0, prediction.method).astype(
        np.int8
    )
    rows = {
        row.category: row
        for row in tables.build_unmatched_rows(breaths, replace(prediction, method=method))
    }
    assert rows["In breaths with no match"].step_count == breaths.take(slice(2)).scored.sum()
    assert sum(row.step_count for row in rows.values()) == (breaths.scored & (method == 0)).sum()
    assert sum(row.error_fraction for row in rows.values()) == pytest.approx(1)


def test_coverage_rows_count_mismatches(breaths):
    prediction = predict_with_noise(breaths)
    prediction.pressure[[3, 6]] += 0.07
    assert [row.mismatch_count for row in tables.build_coverage_rows(breaths, prediction)] == [2]


def test_report_with_1000_trials_is_under_5_megabytes(breaths):
    curves = np.random.default_rng(0).uniform(0.1, 3, (1000, 300)).tolist()
    trials = [
        make_trial_record(curve, curve[::-1], f"lstm-fold0-seed{i}")
        for i, curve in enumerate(curves)
    ]
    prediction = predict_with_noise(breaths)
    html = render_report(make_run_record(breaths, prediction, trials=trials), breaths, prediction)
    assert len(html.encode()) < 5e6
    assert html.count("<polyline") == 2000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "trials", [[], [make_trial_record([-1.0], [np.nan])]], ids=["none", "final fit"]
)
def test_report_renders_single_unmatched_breath_without_finite_curves(trials, breaths):
    breath = breaths.take(slice(1))
    prediction = replace(
        predict_with_noise(breath), method=np.zeros(80, np.int8), base_pressure=None
    )
    text = ParsedPage(
        render_report(make_run_record(breath, prediction, trials=trials), breath, prediction)
    ).text
    assert f"not matched {breath.scored.sum()} 100.0%" in text
    assert "nan" not in text.split()
