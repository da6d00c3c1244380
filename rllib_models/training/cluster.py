"""Starting a private Ray on this machine, or joining the cluster that the user names."""

import logging
import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import joblib

from rllib_models.algorithms.internals import (
    disable_api_server,
    has_autoscaler,
    keep_sigterm_handler,
    open_grpc_channel,
)
from rllib_models.training import RunError

_CONNECT_TIMEOUT_S = 5
_SCALE_UP_TIMEOUT_S = 900  # A cloud takes minutes to start a node and to install what it needs.


def set_ray_environment(local: bool) -> None:
    """Set Ray's environment variables. Call this before importing Ray, which reads them at import."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # An implicit `ray.init` would have none of `ray_session`'s safeguards.
    # Under `uv run`, Ray would upload the working directory and install a new environment for its workers.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    os.environ.setdefault("PYTHONWARNINGS", "ignore::DeprecationWarning")  # Or ray turns its own on.
    if local:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # The only switch that keeps Ray on loopback, Linux too.
        # Ray lowers its workers' priority, so that any other busy program would starve the runners.
        os.environ.setdefault("RAY_worker_niceness", "0")


def check_reachable(address: str | None) -> None:
    """Refuse a cluster address at which no Ray head listens. Ray itself would retry for minutes."""
    if not address or address == "auto":
        return
    try:
        url = urlsplit(f"//{address}")
        if "://" in address or not (url.hostname and url.port):
            raise ValueError
        socket.create_connection((url.hostname, url.port), timeout=_CONNECT_TIMEOUT_S).close()
    except ValueError:
        raise RunError(f"--address needs HOST:PORT of the cluster's head, or auto, not {address!r}") from None
    except OSError as error:
        raise RunError(f"cannot reach a Ray cluster at {address}: {error.strerror or error}") from None
    set_ray_environment(local=False)
    import grpc

    try:
        with open_grpc_channel(address) as channel:
            grpc.channel_ready_future(channel).result(_CONNECT_TIMEOUT_S)
    except grpc.FutureTimeoutError:
        raise RunError(f"what listens at {address} is not a Ray head; its port is usually 6379") from None


def count_usable_cores() -> int:
    """Count the cores that this process may use, under its affinity and its container's limit."""
    return joblib.cpu_count()


@contextmanager
def ray_session(
    address: str | None, num_workers: int, should_stop: Callable[[], object] = lambda: False
) -> Iterator[int]:
    """Start a private Ray on loopback, or join a cluster, for the duration of a `with` block.

    Args:
        address: HOST:PORT of a cluster's head node, or "auto". None starts a private Ray.
        num_workers: The number of free CPUs that the session needs.
        should_stop: Polled while waiting for an autoscaler. A true value ends the wait.

    Yields:
        The number of free CPUs.
    """
    if address is None and num_workers > (cores := count_usable_cores()):
        raise RunError(f"{num_workers} env runners need a CPU each, but this process may use {cores}")
    set_ray_environment(local=address is None)
    import ray

    log_options = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address is None:
            with keep_sigterm_handler(), disable_api_server():
                context = ray.init("local", num_cpus=num_workers, include_dashboard=False, **log_options)
        else:
            packages = [str(Path(__file__).parents[2] / name) for name in ("d2d_env", "rllib_models")]
            with keep_sigterm_handler():
                ray.init(address, runtime_env={"py_modules": packages, "excludes": ["__pycache__"]}, **log_options)
    except ConnectionError as error:
        raise RunError(f"cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield num_workers if address is None else _wait_for_cpus(num_workers, should_stop)
    except ray.exceptions.RayError as error:
        raise RunError(f"an env runner failed: {str(error).strip().splitlines()[-1]}") from error
    finally:
        ray.shutdown(wait_for_processes=True)
        if address is None:
            _remove_session(Path(context.address_info["session_dir"]))


def _wait_for_cpus(count: int, should_stop: Callable[[], object]) -> int:
    """Wait until the cluster has `count` free CPUs, or until `should_stop()`. Returns the free count."""
    import ray

    def count_free_cpus() -> int:
        return int(ray.available_resources().get("CPU", 0))

    if (free_count := count_free_cpus()) >= count:
        return free_count
    # An autoscaler sees a waiting placement group as demand. Unlike `request_resources`, it ends with this process.
    group = ray.util.placement_group([{"CPU": 1}] * count)
    try:
        is_scheduled = group.wait(_CONNECT_TIMEOUT_S)  # A job that has just ended may still hold its CPUs.
        if not is_scheduled and has_autoscaler():
            print(f"Asked the cluster's autoscaler for {count} CPUs; {count_free_cpus()} are free so far", flush=True)
            deadline = time.monotonic() + _SCALE_UP_TIMEOUT_S
            while not (is_scheduled := group.wait(1)) and not should_stop() and time.monotonic() < deadline:
                pass
    finally:
        ray.util.remove_placement_group(group)
    if not is_scheduled and not should_stop():
        raise RunError(f"{count} env runners need a CPU each, but the cluster has {count_free_cpus()} free")
    return max(count, count_free_cpus())


def _remove_session(session_directory: Path) -> None:
    """Remove the logs and sockets that a private Ray leaves in the temporary directory."""
    latest = session_directory.with_name("session_latest")
    if latest.resolve() == session_directory.resolve():
        latest.unlink(missing_ok=True)
    shutil.rmtree(session_directory, ignore_errors=True)
