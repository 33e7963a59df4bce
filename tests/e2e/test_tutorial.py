"""The files and commands of docs/tutorial.md, exactly as the page gives them."""

import re
from pathlib import Path

import pandas as pd

import vpp
from tasks.runs.repository import SUBMISSION, list_finished_runs
from tasks.services.service import bind_listener
from tasks.storage import locate_store
from tests.support.commands import find_home_processes, wait_until

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"


def test_tutorial_trains_blends_and_serves_user_network(shell):
    with bind_listener() as listener:
        page = PAGE.read_text().replace("8000", str(listener.getsockname()[1]))
    script = ""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```$", page, re.M | re.S):
        if language == "sh":
            script += text
        else:
            (shell.directory / text.splitlines()[0].removeprefix("# ")).write_text(text)
    # The trap stops the model server if a later command fails.
    prelude = "set -euo pipefail; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"
    output = shell.run_command("bash", "-c", prelude + script).stdout

    _, own_run, blend = list_finished_runs(locate_store(str(shell.home / "store")))
    assert re.search(r"architecture +valve_lstm +my_models\.py:DilatedConvolutions", output)
    assert re.search(r"code_hash +null +\w{32}", output)
    assert output.count("seed noise") == 2
    assert [part.external for part in blend.record.blend.parts] == [False, False, True]
    submission = pd.read_csv((own_run.directory / SUBMISSION).path, engine="pyarrow")
    expected_mae = vpp.score(vpp.read(shell.directory / "data/test_truth.csv"), submission.pressure)
    assert f"MAE of the served model: {expected_mae:.6f}" in output
    wait_until(lambda: not find_home_processes(shell.home), "the model server to exit", 30)
