"""Import the workers' libraries once, and fork each worker of an embedded Ray head from here.

Ray needs a new process for each actor, and importing Ray Tune, torch and the matcher takes seconds.

Usage: python -m tasks.compute.fork_server SOCKET_PATH
"""

import gc
import os
import socket
import struct
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from socketserver import BaseRequestHandler, ForkingMixIn, UnixStreamServer

import psutil

from tasks.compute.ray_internals import prepare_worker

# None of these may start a thread pool or open a connection on import: a fork would break it.
PRELOADED_MODULES = (
    "ray.util.queue",
    "scipy.sparse.csgraph",
    "scipy.spatial",
    "tasks.workers.match",
    "tasks.workers.predict",
    "tasks.workers.trainable",
    "vpp.matcher.api",
    "vpp.predictor",
    "vpp.training.trainer",
)
_PEER_CREDENTIALS = struct.Struct("3i")  # pid, uid, gid


class _ForkServer(ForkingMixIn, UnixStreamServer):
    max_children = request_queue_size = 4096


class _WorkerHandler(BaseRequestHandler):
    def handle(self) -> None:
        """Run, in this child process, the worker that the connected launcher describes."""
        self.server.socket.close()  # type: ignore[attr-defined]  # or it would outlive the server
        os.setpgrp()  # the raylet kills the process group of a worker that exits
        credentials = self.request.getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size
        )
        launcher = psutil.Process(_PEER_CREDENTIALS.unpack(credentials)[0])
        if run_worker := prepare_worker(launcher.cmdline()[2:], launcher.environ()):
            _copy_oom_score(launcher.pid)
            self.request.sendall(b"\1")
            run_worker()


def serve_workers(socket_path: Path) -> None:
    """Fork a worker for each connection to `socket_path`, until this process is killed."""
    socket_path.unlink(missing_ok=True)
    server = _ForkServer(str(socket_path), _WorkerHandler)  # launchers queue during the imports
    gc.disable()
    _preload_modules()
    gc.freeze()  # or each worker's garbage collector would copy the shared pages
    gc.enable()
    server.serve_forever()


def _preload_modules() -> None:
    for name in PRELOADED_MODULES:
        import_module(name)
    from vpp import matcher
    from vpp.simulator import simulate

    if not matcher.describe_compilation():  # compiling here would delay a run that doesn't match
        matcher.match_blind(simulate(1, 0))


def _copy_oom_score(launcher_pid: int) -> None:
    """Copy the launcher's score, with which the raylet makes the kernel kill workers first."""
    with suppress(OSError):
        score = Path(f"/proc/{launcher_pid}/oom_score_adj").read_text()
        Path("/proc/self/oom_score_adj").write_text(score)


if __name__ == "__main__":
    serve_workers(Path(sys.argv[1]))
