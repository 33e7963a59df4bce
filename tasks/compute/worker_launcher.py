"""The script that an embedded raylet runs for each worker, in place of Ray's setup_worker.py.

The fork server reads this process's arguments and environment, and forks the worker. If it is not
running, the worker starts as usual. To start quickly, this imports only the standard library.
"""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

SOCKET_NAME = "fork-server"  # in the parent of Ray's session root, which is private


def launch_worker(arguments: list[str]) -> None:
    """Block until the worker that Ray's `arguments` describe exits."""
    options = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(Path(options["--temp-dir"]).with_name(SOCKET_NAME)))
        if connection.recv(1):  # the worker has started
            connection.recv(1)
            return
    setup_script = find_worker_script(arguments).with_name("setup_worker.py")
    os.execv(sys.executable, [sys.executable, str(setup_script), *arguments])


def find_worker_script(arguments: list[str]) -> Path:
    """Return the path of Ray's default_worker.py, which interpreter flags may precede."""
    return Path(next(argument for argument in arguments if not argument.startswith("-")))


if __name__ == "__main__":
    launch_worker(sys.argv[1:])
