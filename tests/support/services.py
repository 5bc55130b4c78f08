"""Real MinIO and a real two-node Ray cluster, on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from pathlib import Path

from fscil import switches
from tests.support.commands import Program, wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(url):
    try:
        return urllib.request.urlopen(url, timeout=2).status == 200
    except OSError:
        return False


class Minio:
    installed = shutil.which("minio")

    def __init__(self, folder):
        self._folder, self._address = folder, f"127.0.0.1:{free_port()}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": f"key{secrets.token_hex(6)}",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_ENDPOINT_URL": f"http://{self._address}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.start()

    def start(self):
        settings = {
            "MINIO_ROOT_USER": self.environment["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.environment["AWS_SECRET_ACCESS_KEY"],
            **dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off"),
        }
        command = ["minio", "server", f"{self._folder}/data", "--address", self._address, "--quiet"]
        self.process = subprocess.Popen(
            [*command, "--certs-dir", f"{self._folder}/certs"],
            env=os.environ | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(lambda: answers(f"http://{self._address}/minio/health/cluster"))

    def stop(self):
        self.process.kill()
        self.process.wait()

    def bucket(self):
        """A new bucket's URL. `environment` must be in force."""
        from fscil.urls import filesystem

        fs, name = filesystem(f"s3://b{uuid.uuid4().hex}")
        fs.mkdir(name)
        return f"s3://{name}"


class TwoNodes(Program):
    """A head and a worker node, each with one GPU that is only declared. `environment` joins them."""

    def __init__(self):
        self._scratch = tempfile.TemporaryDirectory("", "ray", "/tmp", ignore_cleanup_errors=True)
        secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        shared = {**switches.RAY, **secret, "CUDA_VISIBLE_DEVICES": "0"}
        super().__init__(
            "python", "-m", __name__, self._scratch.name, env={**shared, "PYTHONPATH": str(Path(__file__).parents[2])}
        )
        address = self.says("address ").out.partition("address ")[2].split()[0]
        # The ranks meet in a file, as in embedded mode, so that the tests stay on loopback.
        self.environment = {**shared, "RAY_ADDRESS": address, "FSCIL_RENDEZVOUS": self._scratch.name}

    def replace_worker_node(self):
        done = self.out.count("replaced")
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        wait_for(lambda: self.out.count("replaced") > done)


def _run_cluster(scratch):
    node = {"num_cpus": 2, "num_gpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    with switches.ray_home() as home, switches.environment({**home, "RAY_TMPDIR": scratch}):
        from ray.cluster_utils import Cluster

        cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        worker = cluster.add_node(**node)
        print("address", cluster.address, flush=True)
        for _ in sys.stdin:
            cluster.remove_node(worker, allow_graceful=False)
            worker = cluster.add_node(**node)
            print("replaced", flush=True)


if __name__ == "__main__":
    _run_cluster(sys.argv[1])
