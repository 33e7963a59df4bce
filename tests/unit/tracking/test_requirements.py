import sys
from importlib.metadata import packages_distributions

import grimp

from tasks.tracking.logged_model import REQUIREMENTS


def test_requirements_match_imports_of_served_model():
    graph = grimp.build_graph("vpp", include_external_packages=True, cache_dir=None)
    modules = {"vpp.api", "vpp.predictor", *graph.find_descendants("vpp.models")}
    imported = {name for module in modules for name in graph.find_upstream_modules(module)}
    third_party = {
        name for name in imported - sys.stdlib_module_names if not name.startswith("vpp")
    }
    distributions = packages_distributions()
    assert {distributions[name][0].lower() for name in third_party} | {"mlflow"} == set(
        REQUIREMENTS
    )
