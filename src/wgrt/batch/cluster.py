"""Start Ray on this machine, or join a cluster."""

from __future__ import annotations

import logging
import os
import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import ray

from wgrt.device import adapters
from wgrt.device.options import DeviceOptions
from wgrt.errors import Error


class ClusterError(Error):
    """Ray cannot be reached, or a job failed on it."""


@contextmanager
def cluster(address: str | None = None) -> Iterator[None]:
    """Join the cluster at `address`, or start one for the block that has this machine's GPUs."""
    try:
        if address is None:
            with private():
                _init("local", num_gpus=_local_gpus(), include_dashboard=False)
                yield
        else:
            _check_reachable(address)
            _init(address)
            yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray would go on trying for many minutes."""
    if found := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d{1,5})", address):
        try:
            socket.create_connection((found[1], int(found[2])), timeout=10).close()
        except OSError as error:
            raise ClusterError(f"No Ray cluster answers at {address}: {error}.") from None


def _init(address: str, **settings: Any) -> None:
    """Ray's core prints an error that is none in every job unless its log is off, and announces it here if it is."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere, patch.dict(os.environ, RAY_BACKEND_LOG_LEVEL="fatal"):
            os.dup2(nowhere.fileno(), 2)
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **settings)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise ClusterError(f"Ray did not start at the address {address!r}: {error}") from error
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _local_gpus() -> int:
    """Ray itself finds only those of a few makers."""
    found = len(adapters.peers(DeviceOptions.resolve({})))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return found if visible is None else min(found, len(list(filter(None, visible.split(",")))))


@contextmanager
def private() -> Iterator[None]:
    """A cluster that is started inside the block listens on loopback, has a token of its own, and tells nobody."""
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this is what keeps Ray on loopback
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    with (
        patch.dict(os.environ, variables),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and the statistics off, this process asks the clouds' metadata servers where it is.
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield
