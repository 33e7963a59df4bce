import grimp
import pytest

from tasks.storage import keys
from tasks.storage import source_snapshot as source


@pytest.fixture(scope="module")
def import_graph():
    return grimp.build_graph("vpp", "tasks", cache_dir=None)


@pytest.fixture
def compute_keys():
    def compute_uncached_keys():
        keys._describe_code.cache_clear()
        return {kind: keys.compute_key(kind, []) for kind in keys.ENTRY_MODULES}

    yield compute_uncached_keys
    keys._describe_code.cache_clear()


@pytest.mark.parametrize("kind", keys.ENTRY_MODULES)
def test_key_covers_transitive_imports(import_graph, kind):
    paths, libraries = keys.find_key_dependencies(kind)
    modules = {p.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for p in paths}
    excluded_prefixes = tuple(f"{module}." for module in keys.EXCLUDED_MODULES)
    imported = {
        module
        for importer in modules & import_graph.modules
        if not import_graph.find_children(importer)
        for module in import_graph.find_modules_directly_imported_by(importer)
        if not f"{module}.".startswith(excluded_prefixes)
    }
    assert keys.ENTRY_MODULES[kind] in modules
    assert imported - set(source.PACKAGES) <= modules
    assert set(keys.get_library_versions(libraries)) == libraries


@pytest.mark.parametrize(
    ("path", "expected_kinds"),
    [
        ("vpp/report/figures.py", set()),
        ("vpp/doctor/data.py", set()),
        ("tasks/runs/summary.py", set()),
        ("vpp/tables/delimited.py", {"breaths"}),
        ("vpp/models/gru.py", {"trials", "models", "predictions"}),
        ("vpp/models/new_architecture.py", {"trials", "models", "predictions"}),
        ("vpp/inference/exhale.py", {"models", "predictions"}),
    ],
)
def test_source_edit_changes_only_dependent_keys(compute_keys, monkeypatch, path, expected_kinds):
    before = compute_keys()
    monkeypatch.setitem(source.read_source(), path, source.read_source().get(path, b"") + b"#")
    assert {kind for kind, key in compute_keys().items() if key != before[kind]} == expected_kinds


@pytest.mark.parametrize(
    ("library", "changed_kind", "unchanged_kind"),
    [("torch", "trials", "features"), ("numba", "matches", "breaths")],
)
def test_library_upgrade_changes_dependent_keys(
    compute_keys, monkeypatch, library, changed_kind, unchanged_kind
):
    before, get_version = compute_keys(), keys.version
    monkeypatch.setattr(
        keys, "version", lambda name: "99" if name == library else get_version(name)
    )
    after = compute_keys()
    assert after[changed_kind] != before[changed_kind]
    assert after[unchanged_kind] == before[unchanged_kind]


def test_find_dependencies_rejects_unmatched_module_name():
    with pytest.raises(ModuleNotFoundError, match=r"vpp\.moved"):
        source.find_dependencies("vpp.moved")
    with pytest.raises(ModuleNotFoundError, match=r"vpp\.moved"):
        source.find_dependencies("vpp.rig", ["vpp.moved"])
