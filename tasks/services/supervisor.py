"""Run a server, and terminate its process tree on SIGTERM or when the parent process exits.

Usage: python -m tasks.services.supervisor [OPTION...] -- COMMAND...
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

TERMINATION_TIMEOUT_SECONDS = 10


def supervise_process(
    command: Sequence[str],
    detached: bool,
    pass_fds: Sequence[int],
    temporary_directory: str | None,
) -> int:
    """Run `command` until it exits or is told to stop, and return its exit code.

    Args:
        command: The server's command line.
        detached: If false, also stop at the end of standard input. The parent holds that pipe,
            and the kernel closes it even after SIGKILL.
        pass_fds: File descriptors that the server inherits.
        temporary_directory: Deleted at the end, unless the server failed: it may hold the logs.
    """
    stop_event = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_event.set())
    server = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, start_new_session=True, pass_fds=pass_fds
    )

    def stop_after(wait: Callable[[], object]) -> None:
        def wait_and_stop() -> None:
            wait()
            stop_event.set()

        threading.Thread(target=wait_and_stop, daemon=True).start()

    stop_after(server.wait)
    if not detached:
        stop_after(lambda: os.read(sys.stdin.fileno(), 1))
    stop_event.wait()
    has_failed = bool(server.returncode)

    processes = _list_process_tree(server.pid)
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(TERMINATION_TIMEOUT_SECONDS)
    for process in processes | _list_process_tree(server.pid):
        with suppress(psutil.Error):
            process.kill()
    exit_code = server.wait()
    if temporary_directory and not has_failed:
        shutil.rmtree(temporary_directory, ignore_errors=True)
    return exit_code


def _list_process_tree(session_id: int) -> set[psutil.Process]:
    """Return the session's processes, orphans included, and descendants that left the session."""
    processes: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process not in processes and os.getsid(process.pid) == session_id:
                processes |= {process, *process.children(recursive=True)}
    return processes


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--detached", action="store_true")
    parser.add_argument("--pass-fd", dest="pass_fds", type=int, action="append", default=[])
    parser.add_argument("--temporary-directory")
    parser.add_argument("command", nargs="+")
    sys.exit(supervise_process(**vars(parser.parse_args())))
