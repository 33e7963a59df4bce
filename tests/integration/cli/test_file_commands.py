"""The commands that need no server: simulate, match, score and doctor."""

import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vpp
from tasks.storage import resolve_storage_path
from tests.support.commands import invoke_vpp
from vpp.tables import streaming


@pytest.fixture(autouse=True)
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VPP_HOME", str(tmp_path / "home"))
    for variable in ("PREFECT_API_URL", "RAY_ADDRESS", "MLFLOW_TRACKING_URI", "VPP_STORE"):
        monkeypatch.delenv(variable, raising=False)
    invoke_vpp("simulate", "--out", ".", "--breaths", "150")
    return vpp.read("train.csv")


def test_simulate_writes_competition_layout(train):
    test, truth = vpp.read("test.csv"), vpp.read("test_truth.csv")
    assert (len(train), len(test)) == (150 * 80, 100 * 80)
    pd.testing.assert_frame_equal(test, truth.drop(columns="pressure"))
    assert not test.u_in.equals(train.u_in[: len(test)])


def test_simulate_replaces_files_only_when_forced(train):
    result = invoke_vpp("simulate", "--out", ".", "--breaths", "5", exit_code=2)
    assert "train.csv exists" in result.stderr
    assert vpp.read("train.csv").equals(train)
    invoke_vpp("simulate", "--out", ".", "--breaths", "5", "--force")
    assert len(vpp.read("train.csv")) == 400


def test_match_summary_agrees_with_output_file(train):
    summary = invoke_vpp("match", "train.csv", "--out", "out.csv", "--json").json
    out = pd.read_csv("out.csv")
    assert list(out) == ["id", "pressure", "method", "kp", "ki", "target"]
    assert out.id.equals(train.id)
    matched = out.dropna(subset="pressure")
    np.testing.assert_allclose(matched.pressure, train.pressure[matched.index], atol=1e-9)
    assert summary["matched_share"] == len(matched) / (train.u_out == 0).sum() > 0.7
    assert summary["by_method"] == {
        method: {"matched": count, "wrong": 0}
        for method, count in matched.method.value_counts().items()
    }
    assert summary["warnings"] == []


def test_match_prints_table_of_methods():
    summary = invoke_vpp("match", "train.csv", "--out", "out.csv", "--json").json
    lines = invoke_vpp("match", "train.csv", "--out", "out.csv").stdout.splitlines()
    method, counts = next(iter(summary["by_method"].items()))
    fraction = counts["matched"] / summary["scored_steps"]
    assert lines[0].endswith("in 150 breaths, 0 wrong.")
    assert lines[2].split() == ["Method", "Steps", "Fraction", "Wrong"]
    assert lines[3].split() == [method, f"{counts['matched']:,}", f"{fraction:.1%}", "0"]
    assert "Wrong" not in invoke_vpp("match", "test.csv", "--out", "out.csv").stdout


def test_match_is_independent_of_shard_size_and_row_order(train, monkeypatch):
    unsharded = invoke_vpp("match", "train.csv", "--out", "unsharded.csv", "--json").json
    monkeypatch.setattr(streaming, "SHARD_ROWS", 1000)
    # The out-of-order row is found only after all the shards before it have been written.
    for order in (
        train.index,
        np.r_[1 : len(train), 0],
        train.sample(frac=1, random_state=0).index,
    ):
        train.iloc[order].to_csv("in.csv")
        assert invoke_vpp("match", "in.csv", "--out", "out.csv", "--json").json == unsharded
        expected = pd.read_csv("unsharded.csv").iloc[order].reset_index(drop=True)
        pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)


def test_match_counts_wrong_matches_without_reading_pressures(train):
    invoke_vpp("match", "train.csv", "--out", "clean.csv")
    matched = pd.read_csv("clean.csv").pressure.dropna().index
    train.loc[matched[:3], "pressure"] = train.pressure.max()
    train.to_csv("in.csv")
    assert invoke_vpp("match", "in.csv", "--out", "out.csv", "--json").json["wrong"] == 3
    assert Path("out.csv").read_bytes() == Path("clean.csv").read_bytes()


def test_match_reports_cause_of_lost_matches(train):
    train.assign(pressure=train.pressure * 0.98).to_csv("sensor.csv")
    assert "another sensor" in invoke_vpp("match", "sensor.csv", "--out", "out.csv").stdout
    train.assign(u_in=train.u_in * 0.987654321).drop(columns="pressure").to_csv("rig.csv")
    assert "another sensor" in invoke_vpp("match", "rig.csv", "--out", "out.csv").stdout
    train.assign(pressure=np.roll(train.pressure, 1)).to_csv("shifted.csv")
    assert "shifted relative to" in invoke_vpp("match", "shifted.csv", "--out", "out.csv").stdout
    train.round(3).to_csv("rounded.csv")
    output = invoke_vpp("match", "rounded.csv", "--out", "out.csv").stdout
    assert "3 decimals" in output
    assert "another sensor" not in output


def test_match_with_prior_adds_guided_matches(train):
    train[["id", "pressure"]][::-1].to_csv("prior.csv")
    train.sample(frac=1, random_state=0).to_csv("shuffled.csv")
    guided = invoke_vpp(
        "match", "shuffled.csv", "--out", "out.csv", "--prior", "prior.csv", "--json"
    ).json
    assert guided["by_method"]["guided"]["matched"] > 0
    assert guided["wrong"] == 0

    train.assign(pressure=0, preds=train.pressure).to_csv("oof.csv")
    arguments = ["match", "shuffled.csv", "--out", "out.csv", "--prior", "oof.csv"]
    assert "--prior-column NAME" in invoke_vpp(*arguments, exit_code=2).stderr
    assert invoke_vpp(*arguments, "--prior-column", "preds", "--json").json == guided
    result = invoke_vpp("match", "train.csv", "--out", "o.csv", "--prior-column", "p", exit_code=2)
    assert "requires --prior" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.csv --out ./train.csv", "also an input"),
        ("test.csv --out train.csv --prior train.csv", "also an input"),
        ("in.csv --out test.csv --force", "in.csv, column id, row 11000"),
        ("train.csv --out out.xlsx", "end its name with"),
        ("train.csv --out out.parquet.gz", "end its name with"),
        ("absent.csv --out out.csv", "no such file"),
    ],
)
def test_match_rejection_leaves_files_unchanged(train, monkeypatch, arguments, message):
    monkeypatch.setattr(streaming, "SHARD_ROWS", 1000)
    train.assign(id=train.id.replace(11_000, 1)).to_csv("in.csv")
    expected_contents = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in invoke_vpp("match", *arguments.split(), exit_code=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == expected_contents


def test_match_has_no_wrong_matches_on_real_breaths(real_data):
    summary = invoke_vpp("match", real_data / "train.csv", "--out", "out.csv", "--json").json
    assert (summary["scored_steps"], summary["wrong"]) == (13_619, 0)
    assert summary["matched_share"] > 0.75


def test_file_commands_accept_s3_uris(train, bucket):
    invoke_vpp("simulate", "--out", bucket, "--breaths", "150")
    (resolve_storage_path(bucket) / "prior.csv").write_text(train[["id", "pressure"]].to_csv())
    remote = invoke_vpp(
        "match",
        f"{bucket}/train.csv",
        "--prior",
        f"{bucket}/prior.csv",
        "--out",
        f"{bucket}/o.csv",
        "--json",
    ).json
    assert (
        remote
        == invoke_vpp("match", "train.csv", "--prior", "train.csv", "--out", "o.csv", "--json").json
    )
    assert (resolve_storage_path(bucket) / "o.csv").read_text() == Path("o.csv").read_text()
    assert (
        invoke_vpp("score", f"{bucket}/prior.csv", f"{bucket}/train.csv", "--json").json["mae"] == 0
    )
    result = invoke_vpp("match", f"{bucket}/absent.csv", "--out", "o.csv", exit_code=2)
    assert "no such file" in result.stderr
    result = invoke_vpp("match", f"{bucket}/test.csv", "--out", f"{bucket}/test.csv", exit_code=2)
    assert "also an input" in result.stderr


def test_score_excludes_exhale_steps(train):
    error = np.where(train.u_out, 99, train.R / 100)
    train.assign(pressure=train.pressure + error)[["pressure", "id"]][::-1].to_csv("p.csv")
    scores = invoke_vpp("score", "p.csv", "train.csv", "--json").json
    assert scores["mae"] == pytest.approx(error[train.u_out == 0].mean())
    assert all(lung["mae"] == pytest.approx(lung["resistance"] / 100) for lung in scores["by_lung"])
    assert f"{scores['mae']:.6f}" in invoke_vpp("score", "p.csv", "train.csv").stdout


def test_score_requires_column_when_predictions_are_beside_truth(train):
    train.assign(fold=1, preds=train.pressure + 1).to_csv("oof.csv")
    assert "pressure, preds" in invoke_vpp("score", "oof.csv", "train.csv", exit_code=2).stderr
    assert invoke_vpp("score", "oof.csv", "train.csv", "--column", "preds", "--json").json[
        "mae"
    ] == pytest.approx(1)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda frame: frame.drop(index=70), "id 71 is missing"),
        (lambda frame: pd.concat([frame, frame[4:5]]), "found 5 repeated from row 5"),
        (
            lambda frame: frame.replace({"id": {9: -9}}),
            "row 9 (line 10): expected an id from train.csv",
        ),
        (
            lambda frame: frame.assign(pressure=frame.pressure.where(frame.id != 2)),
            "pressure, row 2",
        ),
    ],
)
def test_score_rejects_mismatched_ids_and_missing_values(corrupt, message, train):
    corrupt(train[["id", "pressure"]]).to_csv("p.csv", index=False)
    assert message in invoke_vpp("score", "p.csv", "train.csv", exit_code=2).stderr


def test_doctor_accepts_valid_data():
    report = invoke_vpp("doctor", "--data", ".", "--set", "width=32", "--json").json
    assert report["ok"]
    checks = {check["check"].partition(" (")[0] for check in report["checks"]}
    assert checks >= {"devices", "store", "Ray", "shared breaths", "overfit one batch", "memory"}


def test_doctor_reports_unreachable_server_and_unwritable_store(monkeypatch):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "PREFECT_API_URL", f"http://127.0.0.1:{closed_socket.getsockname()[1]}/api"
        )
        output = invoke_vpp(
            "doctor", "--store", "train.csv/store", "--set", "width=32", exit_code=1
        ).stdout
    assert "FAIL  Prefect" in output
    assert "FAIL  store" in output
    assert "simulated breaths" in output


def test_doctor_rejects_invalid_files_and_unknown_run(train):
    result = invoke_vpp("doctor", "--train", "test.csv", exit_code=2)
    assert "lacks the column pressure" in result.stderr
    train.assign(R=35).to_csv("new.csv")
    result = invoke_vpp("doctor", "--train", "train.csv", "--test", "new.csv", exit_code=2)
    assert "column R holds 35" in result.stderr
    assert "no finished run" in invoke_vpp("doctor", "--run", "latest", exit_code=2).stderr
