"""The main process of an embedded Ray head, which `tasks.services.ray_head` starts.

Usage: python -m tasks.compute.head_process temporary|persistent STATE_DIRECTORY SESSION_ROOT
"""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from tasks.compute import worker_launcher
from tasks.compute.ray_internals import WORKER_ENVIRONMENT, start_head_node
from tasks.services import ray_head
from tasks.services.service import PYTHON_MODULE
from tasks.settings import get_environment

# A run's start is limited by CPU time, so its dashboard starts later, at the lowest priority.
DASHBOARD_DELAY_SECONDS = 8
LOWEST_PRIORITY = 19
# The raylet aborts if its agents take this long to start, and no setting changes that.
AGENT_TIMEOUT_SECONDS = 15


def run_head(state_directory: Path, session_root: Path, *, temporary: bool) -> None:
    """Start Ray, write its addresses to `state_directory`, and block until SIGTERM."""
    fork_server = None
    if temporary and sys.platform == "linux":  # forking these libraries is unsafe on macOS
        fork_server = _start_fork_server(session_root.parent)
    is_ready = threading.Event()

    def watch_raylet(raylet: subprocess.Popen[bytes]) -> None:
        threading.Thread(target=_exit_on_abort, args=(raylet, is_ready), daemon=True).start()

    node = start_head_node(
        session_root,
        worker_launcher=Path(worker_launcher.__file__) if fork_server else None,
        on_raylet_start=watch_raylet,
    )
    is_ready.set()
    if fork_server and node.has_gpu:  # CUDA fails in a fork if any import initialized it
        fork_server.kill()
        fork_server.wait()
    # The supervisor then kills Ray's processes, which hold no state that needs saving.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    _write_atomically(state_directory / ray_head.ADDRESS_FILE, node.address)

    if temporary:
        time.sleep(DASHBOARD_DELAY_SECONDS)
        os.nice(LOWEST_PRIORITY)
    else:
        node.start_log_monitor()
    dashboard_url = node.start_dashboard() or "unavailable"
    _write_atomically(state_directory / ray_head.DASHBOARD_URL_FILE, dashboard_url)
    while True:
        signal.pause()


def _start_fork_server(directory: Path) -> subprocess.Popen[bytes]:
    """Start the fork server from the source snapshot in `directory`, as workers would import it."""
    environment = WORKER_ENVIRONMENT | get_environment() | {"OMP_NUM_THREADS": "1"}
    search_path = [str(directory / ray_head.SOURCE_DIRECTORY), environment.get("PYTHONPATH")]
    return subprocess.Popen(
        [*PYTHON_MODULE, "tasks.compute.fork_server", directory / worker_launcher.SOCKET_NAME],
        env=environment | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))},
    )


def _exit_on_abort(raylet: subprocess.Popen[bytes], is_ready: threading.Event) -> None:
    """Exit if `raylet` does before `is_ready`, with EX_TEMPFAIL if its agents timed out."""
    start_time = time.monotonic()
    exit_code = raylet.wait()
    if is_ready.is_set():
        return
    print(f"The raylet exited with code {exit_code} as it started.", file=sys.stderr, flush=True)
    has_timed_out = time.monotonic() - start_time >= AGENT_TIMEOUT_SECONDS
    os._exit(os.EX_TEMPFAIL if has_timed_out else 1)


def _write_atomically(path: Path, text: str) -> None:
    partial_file = path.with_suffix(".partial")
    partial_file.write_text(text)
    partial_file.replace(path)


if __name__ == "__main__":
    run_head(Path(sys.argv[2]), Path(sys.argv[3]), temporary=sys.argv[1] == "temporary")
