"""The disk cache of compiled kernels. Most tests use a trivial kernel, which compiles quickly."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.kernels import count_cache_hits
from vpp.matcher import describe_precision, jit, precision_report
from vpp.simulator import simulate

PRINT_CACHE_HITS = "from tests.support.kernels import count_cache_hits; print(count_cache_hits())"


def start_python(cache_directory, code=PRINT_CACHE_HITS):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache_directory)}
    root = Path(jit.__file__).parents[2]
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, env=environment, cwd=root, stdout=subprocess.PIPE, text=True)


def wait_for_output(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output.strip()


def test_cache_survives_concurrent_writers_and_truncation(tmp_path, monkeypatch):
    writers = [start_python(tmp_path) for _ in range(2)]
    assert "0" in [wait_for_output(writer) for writer in writers]
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert count_cache_hits() == 1
    for file in tmp_path.rglob("*.nb?"):
        file.write_bytes(file.read_bytes()[:30])
    assert [count_cache_hits() for _ in range(2)] == [0, 1]


def test_unwritable_cache_directory_is_ignored(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    assert [count_cache_hits() for _ in range(2)] == [0, 0]


def test_matcher_kernel_is_loaded_from_cache(monkeypatch):
    for _ in range(2):  # the first iteration fills the cache if it is empty
        kernel = jit.compile_kernel(precision_report._measure_precisions.py_func)
        monkeypatch.setattr(precision_report, "_measure_precisions", kernel)
        assert not describe_precision(simulate(3)).costs_matches
    assert kernel.stats.cache_hits.total() == 1


def test_cache_key_depends_on_compiled_sources_only(tmp_path, monkeypatch):
    original, source = jit.get_cache_directory(), Path(jit.__file__).parent
    shutil.copytree(source, tmp_path / "matcher")
    shutil.copy(source.parent / "rig.py", tmp_path)
    monkeypatch.setattr(jit, "__file__", str(tmp_path / "matcher" / "jit.py"))
    directories = [jit.get_cache_directory()]
    assert directories == [original]
    for file in tmp_path.rglob("*.py"):
        file.write_text(file.read_text(encoding="utf-8") + "\n", encoding="utf-8")
        if file.stem in jit.PYTHON_ONLY_MODULES:
            assert jit.get_cache_directory() == directories[-1]
        else:
            directories.append(jit.get_cache_directory())
    assert len(set(directories)) == len(directories) > 15


def test_kernels_use_no_module_outside_cache_key():
    excluded = "|".join(jit.PYTHON_ONLY_MODULES)
    for file in Path(jit.__file__).parent.glob("*.py"):
        if file.stem in jit.PYTHON_ONLY_MODULES:
            pattern = "numba import|import numba|compile_kernel|register_function"
        else:
            pattern = rf"from vpp\.matcher(\.({excluded}))? import"
        assert not re.search(pattern, file.read_text(encoding="utf-8")), file


def test_result_types_import_without_numba(tmp_path):
    code = "import sys; from vpp.matcher import Matches, Method; print('numba' in sys.modules)"
    assert wait_for_output(start_python(tmp_path, code)) == "False"
