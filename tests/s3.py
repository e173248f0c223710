"""moto's S3 server on loopback. A test module gets the fixtures with:

from s3 import s3, s3_endpoint  # noqa: F401
"""

import logging
from typing import NamedTuple
from uuid import uuid4

import pytest


class Bucket(NamedTuple):
    url: str
    options: dict
    fs: object


@pytest.fixture(scope="session")
def s3_endpoint():
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """A fresh bucket. The environment points at it too, for the sake of child processes."""
    import s3fs

    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": s3_endpoint,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": s3_endpoint}
    fs = s3fs.S3FileSystem(**options, use_listings_cache=False)
    fs.mkdir(name := uuid4().hex)
    return Bucket(f"s3://{name}", options, fs)
