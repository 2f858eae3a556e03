"""An S3 server that can be full or away, and a Ray cluster of several nodes, all on loopback."""

import contextlib
import logging
import os
import sys
import threading
import uuid
from pathlib import Path

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from ray.cluster_utils import Cluster
from werkzeug.serving import make_server

from masksweep.sweep.ray.environment import environment
from masksweep.sweep.ray.local_ray import private_ray

SECRET = "a-secret-that-must-not-leak"
AWS = {
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Store:
    """A direct URI reaches the same objects, and is never subject to `trouble`."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.trouble, self.refusals = None, 0
        self._moto, self._lock = DomainDispatcherApplication(create_backend_app), threading.Lock()
        self._servers = [
            make_server("127.0.0.1", 0, app, threaded=True) for app in (self._troubled, self._serve)
        ]
        for server in self._servers:
            threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{self._servers[1].port}"
        boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket="lab")

    def uri(self, name, direct=False):
        port = self._servers[direct].port
        return f"s3://lab/{name}?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"

    def close(self):
        for server in self._servers:
            server.shutdown()

    def _serve(self, request, respond):
        with self._lock:  # moto closes an object that is replaced while it is being read
            return list(self._moto(request, respond))

    def _troubled(self, request, respond):
        is_write = request["REQUEST_METHOD"] in ("PUT", "POST")
        if self.trouble == "away" or (self.trouble == "full" and is_write):
            self.refusals += 1
            respond("503 Service Unavailable" if self.trouble == "away" else "507 Full", [])
            return [b""]
        return self._serve(request, respond)


class Nodes:
    """A head with no CPUs, and workers with one CPU and one pretend GPU each."""

    def __init__(self, for_nodes):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._environment = {**for_nodes, "PATH": path}
        with environment(self._environment):
            # Free ports, because another Ray may be running on this machine.
            head = {"num_cpus": 0, "dashboard_port": 0, "dashboard_agent_listen_port": 0}
            self.cluster = Cluster(True, head_node_args=head)
        self.workers = [self.add(), self.add()]
        self.address, self.url = self.cluster.address, f"http://{self.cluster.webui_url}"

    def add(self):
        with environment(self._environment):
            # A folder of its own for shipped code, as a separate machine would have.
            shipped = f"runtime_resources_{uuid.uuid4().hex[:6]}"
            return self.cluster.add_node(num_cpus=1, num_gpus=1, runtime_env_dir_name=shipped)


@contextlib.contextmanager
def lab():
    with environment(AWS), private_ray() as for_nodes, contextlib.closing(Store()) as store:
        nodes = Nodes(for_nodes)
        try:
            yield nodes, store
        finally:
            nodes.cluster.shutdown()
