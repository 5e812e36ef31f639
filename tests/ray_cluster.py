"""A Ray cluster on loopback whose machines have a disk each. Run as a script, it is the process that owns them."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil

LOOPBACK = "127.0.0.1"
QUICK_TO_NOTICE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}


class Machines:
    def __init__(self, owner, folder, port, environment):
        self._owner, self.folder, self.environment = owner, folder, environment
        self.address = f"{LOOPBACK}:{port}"

    def add(self, name):
        """Returns the machine's raylet. The first is the head."""
        print(name, file=self._owner.stdin, flush=True)
        return psutil.Process(int(self._owner.stdout.readline()))


def kill(process):
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()


@contextmanager
def machines():
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:  # short, as it will hold sockets
        environment = {
            "RAY_TMPDIR": name,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray asks for the route to 8.8.8.8 to learn its address
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, __file__, str(port)]
        with psutil.Popen(command, cwd=name, env=os.environ | environment, text=True, **pipes) as owner:
            try:
                yield Machines(owner, Path(name), port, environment)
            finally:
                kill(owner)


def _own(port):
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Even with the dashboard and the statistics off, the head's API server asks cloud metadata services where it is.
    with mock.patch.object(Node, "start_api_server"):
        cluster = Cluster(enable_token_auth=True)
        head = {"gcs_server_port": port, "no_monitor": True, "_system_config": QUICK_TO_NOTICE}
        for line in sys.stdin:
            (disk := Path(line.strip()).resolve()).mkdir()
            os.environ |= {"KTGRAPH_CACHE": str(disk), "TMPDIR": str(disk)}
            own = {} if cluster.head_node else head
            node = cluster.add_node(
                node_ip_address=LOOPBACK, include_dashboard=False, include_log_monitor=False, **own
            )
            print(node.all_processes["raylet"][0].process.pid, flush=True)


if __name__ == "__main__":
    _own(int(sys.argv[1]))
