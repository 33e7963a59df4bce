import pytest

from flows.cli.rendering import format_search_result, format_table
from tasks.runs.search_ranking import CandidateScore, SearchResult


@pytest.mark.parametrize("variables", [{}, {"COLUMNS": "20"}, {"FORCE_COLOR": "1", "TERM": "dumb"}])
def test_table_keeps_paths_verbatim_on_one_line(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    path = f"/data/[red]x[/red]/:smile:/[/]/{'long name ' * 40}/train.csv"
    table = format_table([("1.5", path), ("10.25", "b")], ("MAE", "Path"), text_columns=[1])
    assert table.splitlines() == ["  MAE  Path", f"  1.5  {path}", "10.25  b"]


def test_search_result_lists_ranking_with_failed_candidates():
    ranking = [
        CandidateScore(settings={"width": 8}, validation_mae=0.5, trials=2, finished=2),
        CandidateScore(settings={"width": [1, 2]}, validation_mae=None, trials=2, finished=0),
    ]
    lines = format_search_result(SearchResult(recipe="best.yaml", ranking=ranking)).splitlines()
    assert lines[:3] == [
        "Validation MAE  Finished  Hyperparameters",
        "        0.5000       2/2  width=8",
        "        failed       0/2  width=[1, 2]",
    ]
    assert lines[-1] == "Recipe: best.yaml"
