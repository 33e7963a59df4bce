"""The tools that tests need from this machine, and the settings that they must not inherit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vpp

CHECKOUT = Path(vpp.__file__).parent.parent
USER_VARIABLE_PREFIXES = (
    "AWS_",
    "MLFLOW_TRACKING",
    "PREFECT_API",
    "RAY_ADDRESS",
    "VPP_CHECKPOINT",
    "VPP_MODEL",
    "VPP_RETRY",
    "VPP_STORE",
)


def require_tool(name):
    if shutil.which(name):
        return
    if os.environ.get("VPP_REQUIRE_TOOLS"):
        pytest.fail(f"VPP_REQUIRE_TOOLS is set, but there is no `{name}` on the PATH")
    pytest.skip(f"there is no `{name}` on the PATH")


def get_unshare_prefix(*namespaces):
    """Return the command prefix that creates these `namespaces`, such as "mount" or "net"."""
    prefix = ["unshare", "--map-root-user", *(f"--{namespace}" for namespace in namespaces)]
    if not shutil.which("unshare") or subprocess.call([*prefix, "true"]):
        pytest.skip("this system doesn't allow unprivileged namespaces")
    return prefix


def isolate_environment():
    """Unset the developer's own services and keys, and disable boto3's metadata requests."""
    for name in list(os.environ):
        if name.startswith(USER_VARIABLE_PREFIXES):
            del os.environ[name]
    os.environ |= {
        # As in an activated environment: `mlflow models serve` looks for uvicorn on the PATH.
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_DEFAULT_REGION": "us-east-1",
        "SPT_NOENV": "1",  # or Ray's process titles overwrite the variables that tests look for
    }
