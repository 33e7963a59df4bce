"""Run commands as a user would, in this process or in a subprocess."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import psutil
from click.testing import CliRunner

from flows.cli import main

PYTHON_MODULE = [sys.executable, "-P", "-m"]
VPP = [*PYTHON_MODULE, "flows.cli"]
# Without pre-training, both folds start at once and Ray Tune runs only one experiment.
TINY_NETWORK = ["--set", "width=16", "--set", "pretrain_ratio=0"]
TINY_RUN = ["--folds", "2", "--epochs", "2", *TINY_NETWORK]


class CommandResult(NamedTuple):
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def invoke_vpp(*arguments, exit_code=0, variables=None):
    """Run `vpp` in this process with additional environment `variables`, and return its output."""
    command = [str(argument) for argument in arguments]
    result = CliRunner().invoke(main, command, env=variables, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return CommandResult(result.stdout, result.stderr)


class Shell:
    """A user's shell: VPP_HOME, other environment variables and a working directory."""

    def __init__(self, home, variables=None, directory=None):
        self.home = Path(home)
        self.variables = {"VPP_HOME": str(home)} | (variables or {})
        self.directory = directory

    def with_variables(self, **variables):
        return Shell(self.home, self.variables | variables, self.directory)

    @contextmanager
    def run_in_background(self, *command):
        """Yield the started command, and kill it and its descendants when the block ends."""
        background = CommandProcess(command, os.environ | self.variables, self.directory)
        try:
            yield background
        finally:
            background.kill()

    def run_command(self, *command, exit_code=0):
        with self.run_in_background(*command) as background:
            return background.wait_for_exit(exit_code)

    def run_vpp(self, *arguments, exit_code=0):
        return self.run_command(*VPP, *arguments, exit_code=exit_code)

    def invoke_vpp(self, *arguments, exit_code=0):
        """Like `run_vpp`, but in this process, which saves importing the libraries again."""
        return invoke_vpp(*arguments, exit_code=exit_code, variables=self.variables)


class CommandProcess:
    def __init__(self, command, environment, directory):
        self._output_files = [TemporaryFile("a+b") for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(
            [str(part) for part in command],
            env=environment,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=self._output_files[0],
            stderr=self._output_files[1],
            start_new_session=True,
        )

    @property
    def output(self):
        """What the command has printed so far."""
        contents = (os.pread(file.fileno(), 1 << 24, 0) for file in self._output_files)
        return CommandResult(*(content.decode() for content in contents))

    def wait_for_exit(self, exit_code=0):
        assert self.process.wait(400) == exit_code, "\n".join(self.output)
        return self.output

    def wait_until(self, condition, description):
        """Like the function `wait_until`, but fail at once if the command exits first."""

        def check_condition():
            assert self.process.poll() is None, "\n".join(
                [f"The command exited before {description}.", *self.output]
            )
            return condition()

        return wait_until(check_condition, description)

    def kill(self):
        if self.process.poll() is None:
            root = psutil.Process(self.process.pid)
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()


def wait_until(condition, description, timeout_seconds=240):
    """Poll `condition`, and return its first true result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"Timed out after {timeout_seconds} s waiting for {description}."
        )
        time.sleep(0.2)
    return result


def find_home_processes(home):
    """Return every live process that was started with VPP_HOME=`home`, orphans included."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("VPP_HOME") == str(home):
                processes.append(process)
    return processes


def filter_trial_workers(processes):
    workers = []
    for process in processes:
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith("ray::Trial"):
                workers.append(process)
    return workers
