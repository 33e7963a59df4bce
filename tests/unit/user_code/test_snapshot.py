"""Which files a snapshot holds, and how they are imported."""

import sys

import pytest

from tests.support.user_code import write_files
from vpp.errors import InputError
from vpp.user_code import (
    UserCode,
    UserCodeError,
    import_object,
    read_local_file,
    report_errors,
    take_snapshot,
)

PACKAGE_FILES = {
    "project/__init__.py": "from .constants import BASE",
    "project/constants.py": "BASE = 1",
    "project/nets/__init__.py": "",
    "project/nets/blocks.py": "from ..constants import BASE\nVALUE = 10 * BASE",
    "project/nets/main.py": """
        import project.constants
        from project import BASE
        from . import blocks

        def get_value():
            return blocks.VALUE + BASE + project.constants.BASE
        """,
    "project/unused.py": "raise RuntimeError",
}


def read_code(directory, reference):
    return take_snapshot(reference, str(directory), read_local_file)


def test_snapshot_holds_transitive_local_imports_only(tmp_path):
    main = """
        import json, numpy
        from shared.scale import FACTOR

        def get_value():
            import sibling
            return json.loads("2") * FACTOR * sibling.VALUE

        if __name__ == "__main__":
            import script
        """
    files = {
        "nets/my-net.py": main,
        "nets/sibling.py": "from leaf import *",
        "nets/leaf.py": "VALUE = 3",
        "nets/json.py": "raise RuntimeError",
        "nets/script.py": "",
        "numpy/notes.txt": "",
        "shared/scale.py": "FACTOR = 5",
    }
    write_files(tmp_path, files)
    code = read_code(tmp_path, "nets/my-net.py:get_value")
    assert set(code.files) == {"my-net.py", "sibling.py", "leaf.py", "shared/scale.py"}
    for name in files:
        (tmp_path / name).unlink()
    assert import_object(code)() == 30
    assert not {"sibling", "leaf", "shared"} & set(sys.modules)


@pytest.mark.parametrize("target", ["project.nets.main", "project/nets/main.py"])
def test_snapshot_supports_absolute_and_relative_package_imports(tmp_path, target):
    write_files(tmp_path, PACKAGE_FILES)
    code = read_code(tmp_path, f"{target}:get_value")
    assert set(code.files) == set(PACKAGE_FILES) - {"project/unused.py"}
    assert import_object(code)() == 12


def test_snapshot_of_installed_package_excludes_other_libraries(tmp_path, monkeypatch):
    files = PACKAGE_FILES | {"project/constants.py": "import library\nBASE = 1", "library.py": ""}
    write_files(tmp_path / "site", files)
    monkeypatch.syspath_prepend(tmp_path / "site")
    code = read_code(tmp_path, "project.nets.main:get_value")
    assert set(code.files) == set(PACKAGE_FILES) - {"project/unused.py"}
    assert "project" not in sys.modules


def test_import_object_isolates_versions_of_same_file(tmp_path):
    functions = []
    for value in (1, 2):
        main = "def get_value():\n    import sibling\n    return sibling.VALUE"
        write_files(tmp_path, {"main.py": main, "sibling.py": f"VALUE = {value}"})
        functions.append(import_object(read_code(tmp_path, "main.py:get_value")))
    assert [function() for function in functions] == [1, 2]


def test_error_shows_original_path_and_snapshot_line(tmp_path):
    write_files(tmp_path, {"main.py": "def divide():\n    return 1 / 0"})
    code = read_code(tmp_path, "main.py:divide")
    (tmp_path / "main.py").write_text("")
    with pytest.raises(UserCodeError) as error, report_errors(code, "to run"):
        import_object(code)()
    assert str(error.value).splitlines()[:4] == [
        "main.py:divide failed to run.",
        "Traceback (most recent call last):",
        f'  File "{tmp_path}/main.py", line 2, in divide',
        "    return 1 / 0",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def run(:", r'(?s)cannot parse.*main.py", line 1.*SyntaxError'),
        ("import absent_library", r"(?s)on import.*main.py.*No module named 'absent_library'"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("def other(): pass", "no class or function 'run'. It defines: other"),
        ("#" * 2_000_001, "over the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_file_raises_input_error(tmp_path, text, message):
    write_files(tmp_path, {"main.py": text})
    with pytest.raises(InputError, match=message):
        import_object(read_code(tmp_path, "main.py:run"))


@pytest.mark.parametrize("path", ["../main.py", "/main.py", "a/../../main.py", "main.txt"])
def test_user_code_rejects_path_outside_its_directory(path):
    with pytest.raises(InputError, match="not the path of a Python module"):
        UserCode("main.py:run", "main", {path: ""})
