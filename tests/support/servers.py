"""An S3 server, an MLflow client and server outages, all on loopback."""

import random
import socket
import threading
from contextlib import contextmanager, suppress
from secrets import token_hex

import boto3

from tasks.services.http_probe import is_healthy
from tasks.services.service import LOOPBACK, Service


def find_free_port():
    """For servers that can't inherit a socket: a port that neither the kernel nor Ray assigns."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_768)
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port


def start_service(service):
    service.start()
    service.wait_until_ready()
    return service


@contextmanager
def simulate_outage(service, port):
    """Stop `service`, and restart it on `port` after the block.

    Meanwhile each connection to `port` is closed at once. Yields the growing list of their
    addresses, which shows that a client really encountered the outage.
    """
    service.stop()
    clients = []
    listener = socket.create_server((LOOPBACK, port))

    def reject_connections():
        with suppress(OSError):  # the listener was shut down
            while True:
                connection, address = listener.accept()
                connection.close()
                clients.append(address)

    thread = threading.Thread(target=reject_connections)
    thread.start()
    try:
        yield clients
    finally:
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()
        listener.close()
        if service.listener:
            service.listener = socket.create_server((LOOPBACK, port))
        start_service(service)


def create_mlflow_client(environment):
    """Return a client of the server that `environment` names, without changing os.environ."""
    from mlflow import MlflowClient

    login = "{MLFLOW_TRACKING_USERNAME}:{MLFLOW_TRACKING_PASSWORD}".format_map(environment)
    uri = environment["MLFLOW_TRACKING_URI"].replace("://", f"://{login}@")
    return MlflowClient(uri, uri)


class Minio:
    def __init__(self, directory):
        self.port = find_free_port()
        address = f"{LOOPBACK}:{self.port}"
        self.secret = token_hex(16)
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        data_directory = str(directory / "data")
        self.service = Service(
            "minio",
            ["minio", "server", data_directory, "--address", address, "-S", str(directory)],
            lambda: is_healthy(f"http://{address}/minio/health/cluster"),
            {
                "MINIO_ROOT_USER": "tester",
                "MINIO_ROOT_PASSWORD": self.secret,
                "MINIO_UPDATE": "off",
                "MINIO_CALLHOME_ENABLE": "off",
                "MINIO_BROWSER": "off",
            },
        )
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://{address}",
            aws_access_key_id="tester",
            aws_secret_access_key=self.secret,
            region_name="us-east-1",
        )

    def create_bucket(self):
        name = f"bucket-{token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        return f"s3://{name}"

    def read_object(self, uri):
        bucket, _, key = uri.removeprefix("s3://").partition("/")
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def list_keys(self, bucket_uri):
        paginator = self.client.get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=bucket_uri.removeprefix("s3://"))
        return [item["Key"] for page in pages for item in page.get("Contents", ())]
