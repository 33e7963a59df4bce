"""The launcher of an embedded head's workers, when the fork server accepts or fails."""

import subprocess
import sys
import threading
from socketserver import BaseRequestHandler, UnixStreamServer

import pytest

from tasks.compute import worker_launcher


def run_launcher(directory):
    """Return the launcher's output, with a setup_worker.py that prints its arguments."""
    (directory / "setup_worker.py").write_text("import sys; print(*sys.argv[1:])")
    arguments = ["-s", f"{directory}/default_worker.py", f"--temp-dir={directory}/ray"]
    command = [sys.executable, worker_launcher.__file__, *arguments]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    return output.replace(f"{directory}/", "")


def test_launcher_runs_setup_script_without_fork_server(tmp_path):
    assert run_launcher(tmp_path) == "-s default_worker.py --temp-dir=ray\n"


@pytest.mark.parametrize(("reply", "runs_setup_script"), [(b"", True), (b"\1", False)])
def test_launcher_runs_setup_script_only_if_server_sends_no_reply(
    reply, runs_setup_script, tmp_path_factory
):
    class ReplyHandler(BaseRequestHandler):
        def handle(self):
            self.request.sendall(reply)

    directory = tmp_path_factory.mktemp("s")  # a socket's path is limited to 107 bytes
    with UnixStreamServer(str(directory / worker_launcher.SOCKET_NAME), ReplyHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert bool(run_launcher(directory)) == runs_setup_script
