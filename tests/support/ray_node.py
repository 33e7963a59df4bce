"""One Ray node on loopback, with one CPU and one logical GPU. Its settings come as JSON.

`ray start` can't join a loopback cluster, so this does what Ray's own test clusters do.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    directory = Path(settings.pop("directory"))
    ready_file = (directory / "ready").open("w")  # opened now, since it may be about to be masked
    os.chdir("/")
    for path in settings.pop("masked_paths"):
        subprocess.run(["mount", "-t", "tmpfs", "masked", path], check=True)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes for a cloud
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))  # avoids a compile
    os.environ["HOME"] = str(directory)

    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        num_cpus=1, num_gpus=1, object_store_memory=150 << 20, include_dashboard=False, **settings
    )
    is_head = "gcs_address" not in settings
    node = Node(parameters, head=is_head, shutdown_at_exit=False, spawn_reaper=False)
    print(node.gcs_address, node.node_id, file=ready_file, flush=True)
    signal.pause()
