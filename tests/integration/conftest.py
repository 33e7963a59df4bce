import pytest

from tasks.storage import locate_store


@pytest.fixture(params=["local", "s3"])
def store(request, tmp_path):
    """An empty store, first local and then in S3. Its path contains a space."""
    root = request.getfixturevalue("bucket") if request.param == "s3" else tmp_path
    return locate_store(f"{root}/a store")
