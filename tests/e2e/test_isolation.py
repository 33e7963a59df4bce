"""vpp, installed outside the checkout, listens on loopback only and connects to nothing else."""

import re
import subprocess
import sys
from ipaddress import ip_address
from pathlib import Path

import pytest

from tasks.bootstrap import TELEMETRY_OFF
from tests.support.commands import TINY_RUN
from tests.support.machine import CHECKOUT, get_unshare_prefix, require_tool

ADDRESS_PATTERN = r'(?:inet_addr\(|AF_INET6, )"([^"]+)"'
LISTENER_PATTERN = r"listen\(\d+<TCP(?:v6)?:\[\[?(.+?)\]?:\d+\]>"


def install_package(source, directory):
    """Return the `bin` of a new environment with vpp from `source`, and this one's libraries."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    wheel_directory = directory / "wheels"
    build = ["wheel", "--no-deps", "--no-build-isolation", "-w", wheel_directory, source]
    subprocess.run([*pip, *build], check=True)
    [wheel] = wheel_directory.iterdir()
    install = ["install", "--no-index", "--no-deps", "--ignore-installed", wheel]
    subprocess.run([*pip, "--python", directory, *install], check=True)
    [site_packages] = directory.glob("lib/*/site-packages")
    search_path = [path for path in sys.path if path.endswith("site-packages")]
    (site_packages / "dependencies.pth").write_text("\n".join(search_path))
    return directory / "bin"


@pytest.fixture
def run_traced(shell, tmp_path):
    """Run a script where loopback is the only network, and check every address that it uses."""
    require_tool("strace")
    require_tool("ip")

    def run_script(script, *arguments):
        log_file = tmp_path / "system_calls"
        strace = ["strace", "--seccomp-bpf", "-fqq", "-yy", "-s0", "-o", log_file]
        strace += ["-e", "signal=none", "-e", "trace=listen,connect,sendto,sendmsg,sendmmsg"]
        command = [
            *get_unshare_prefix("net"),
            *strace,
            "bash",
            "-ec",
            f"ip link set lo up; {script}",
        ]
        user = shell.with_variables(
            PYTHONPATH="", AWS_EC2_METADATA_DISABLED="", **dict.fromkeys(TELEMETRY_OFF, "")
        )
        result = user.run_command(*command, *arguments)

        calls = log_file.read_text()
        listeners, peers = re.findall(LISTENER_PATTERN, calls), re.findall(ADDRESS_PATTERN, calls)
        assert len(listeners) > 5 and len(peers) > 5
        addresses = {ip_address(text.removeprefix("::ffff:")) for text in listeners + peers}
        assert {address for address in addresses if not address.is_loopback} == set()
        return result

    return run_script


def test_demo_run_from_wheel_uses_only_loopback(run_traced, tmp_path):
    bin_directory = install_package(CHECKOUT, tmp_path / "environment")
    summary = run_traced(
        '"$0" "$@"', bin_directory / "vpp", "run", "--demo", *TINY_RUN, "--json"
    ).json
    assert summary["simulated"] and summary["model"] == "models:/vpp-demo/1"
    assert Path(summary["submission"]).read_text().count("\n") == 1 + 400 * 80


def test_stack_from_git_url_uses_only_loopback(run_traced, small_data, tmp_path):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    bin_directory = install_package(f"git+{CHECKOUT.as_uri()}", tmp_path / "environment")
    script = """
        PATH="$0:$PATH"
        trap 'vpp down' EXIT
        vpp up --data "$1"
        eval "$(vpp env)"
        python -m prefect deployment run train-ensemble/train-ensemble --watch --watch-interval 1 \
            -p folds=2 -p epochs=1 -p 'set={"pretrain_ratio": 0}'
    """
    assert "finished successfully" in run_traced(script, bin_directory, small_data).stdout
