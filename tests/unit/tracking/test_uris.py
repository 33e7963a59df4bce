import pytest

from tasks.tracking.uris import redact_credentials
from tests.support.commands import invoke_vpp


def test_redact_credentials_removes_user_and_password():
    assert redact_credentials("https://me:p@ss@host:5000/a@b") == "https://host:5000/a@b"
    assert redact_credentials("sqlite:////home/me@work/x.db") == "sqlite:////home/me@work/x.db"


@pytest.mark.parametrize("name", ["a/b", "a@b", "x' or \"", " a"])
def test_invalid_model_name_is_rejected(monkeypatch, name):
    monkeypatch.setenv("VPP_MODEL_NAME", name)
    assert "VPP_MODEL_NAME" in invoke_vpp("promote", 1, exit_code=2).stderr
