from secrets import token_hex

import pytest

from tasks.storage import locate_store


@pytest.fixture(autouse=True)
def model_name(monkeypatch):
    """A new model in the shared database, which is slow to create. The quote tests escaping."""
    monkeypatch.setenv("VPP_MODEL_NAME", name := f"main.o'neil.{token_hex(4)}")
    return name


@pytest.fixture
def store(tmp_path):
    return locate_store(str(tmp_path / "my store"))
