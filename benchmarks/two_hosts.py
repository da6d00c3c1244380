"""Train across two hosts and lose one: python benchmarks/two_hosts.py

The hosts are two network namespaces joined by a veth pair, so neither has any other network. The script makes them and
removes them, with all that runs in them. It needs Linux, root, and `ip` from iproute2.
"""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEAD, WORKER = (f"d2d-{os.getpid()}-{name}" for name in ("head", "worker"))
ADDRESSES = {HEAD: "192.0.2.1", WORKER: "192.0.2.2"}  # Reserved for documentation, and known only inside the two.
CLUSTER = f"{ADDRESSES[HEAD]}:6379"
RAY = Path(sys.executable).with_name("ray")
SMALL = "env.num_channels=5", "env.num_pairs=3", "eval_episodes=50", "sample_timeout_s=30"


def run_ip(command: str) -> str:
    return subprocess.run(["ip", *command.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


def kill_namespace_processes(host: str) -> None:
    while pids := run_ip(f"netns pids {host}").split():
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)


@contextmanager
def create_namespace(host: str) -> Iterator[None]:
    run_ip(f"netns add {host}")
    try:
        yield
    finally:
        kill_namespace_processes(host)
        run_ip(f"netns delete {host}")


def connect_hosts() -> None:
    run_ip(f"-n {HEAD} link add eth0 type veth peer name eth0 netns {WORKER}")
    for host, address in ADDRESSES.items():
        for command in f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up":
            run_ip(f"-n {host} {command}")
        run_ip(f"-n {host} route add default dev eth0")  # Ray finds its own address by the default route.


def run_checks(directory: Path) -> None:
    run, log = directory / "run", directory / "train.log"
    # Without this file in its HOME, a head node from `ray start` queries cloud metadata addresses.
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    for name in "token", "other-token":
        (directory / name).write_text(secrets.token_hex(32))

    def start_process(
        host: str, *command: object, token: str = "token", log: Path = directory / "ray.log"
    ) -> subprocess.Popen:
        variables = {"PATH": os.environ["PATH"], "HOME": directory, "RAY_TMPDIR": directory, "PYTHONPATH": ROOT}
        variables |= {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": directory / token,
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        variables |= {"RAY_worker_niceness": "0"}  # Or any other busy program on this machine starves the runners.
        with log.open("a") as out:
            words = ["ip", "netns", "exec", host, *map(str, command)]
            return subprocess.Popen(words, env=variables, cwd=directory, stdout=out, stderr=out)

    def start_ray(host: str, *options: str) -> None:
        if start_process(host, RAY, "start", "--num-cpus=1", f"--node-ip-address={ADDRESSES[host]}", *options).wait():
            sys.exit((directory / "ray.log").read_text())

    def start_training(host: str, out: Path, *flags: str, **options: object) -> subprocess.Popen:
        command = sys.executable, ROOT / "train_rllib.py", "--address", CLUSTER, "--out", out, "--steps=100000000"
        return start_process(host, *command, *flags, "--mean-field", "--set", *SMALL, **options)

    def read_rows() -> list[dict[str, float]]:
        file = run / "metrics.csv"
        lines = [line.split(",") for line in file.read_text().split("\n")[:-1]] if file.exists() else []
        return [dict(zip(lines[0], map(float, line), strict=True)) for line in lines[1:]]

    def wait_until(description: str, condition: Callable[[dict[str, float]], bool]) -> None:
        """Wait until ten consecutive new rows satisfy `condition`."""
        before, started = len(read_rows()), time.monotonic()
        while sum(map(condition, read_rows()[before:][-10:])) < 10:
            if training.poll() is not None or time.monotonic() - started > 300:
                sys.exit(f"FAILED: {description}\n{log.read_text()}")
            time.sleep(0.5)
        print(f"ok after {time.monotonic() - started:.0f} s: {description}", flush=True)

    start_ray(HEAD, "--head", "--port=6379", "--include-dashboard=false")
    start_ray(WORKER, f"--address={CLUSTER}")
    for description, flags, token, cause in (
        ("a run with another token is refused", [], "other-token", "token"),
        ("more runners than CPUs are refused", ["--num-env-runners=3"], "token", "the cluster has 2 free"),
    ):
        status = start_training(WORKER, directory / "refused", *flags, token=token, log=log).wait(120)
        if status != 1 or cause not in log.read_text() or "Traceback" in log.read_text():
            sys.exit(f"FAILED: {description}\n{log.read_text()}")
        print(f"ok: {description}", flush=True)
        log.unlink()

    training = start_training(HEAD, run, log=log)
    wait_until("both hosts learn", lambda row: row["nodes"] == 2)
    run_ip(f"-n {WORKER} link set eth0 down")  # As in a power cut, no connection is closed first.
    kill_namespace_processes(WORKER)
    wait_until("the head continues alone", lambda row: row["nodes"] == 1)
    run_ip(f"-n {WORKER} link set eth0 up")
    run_ip(f"-n {WORKER} route add default dev eth0")
    start_ray(WORKER, f"--address={CLUSTER}")
    wait_until("the lost host learns again", lambda row: row["nodes"] == 2)
    training.terminate()
    first, last = read_rows()[0]["score"], sum(row["score"] for row in read_rows()[-10:]) / 10
    if training.wait(120) != 128 + signal.SIGTERM or not (run / "weights.safetensors").exists() or last < first + 0.3:
        sys.exit(f"FAILED: the score went from {first:.2f} to {last:.2f}\n{log.read_text()}")
    print(f"ok: the run is saved, and its score rose from {first:.2f} to {last:.2f}\n\n{log.read_text()}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped"))  # So that the namespaces are still removed.
    with tempfile.TemporaryDirectory() as scratch, create_namespace(HEAD), create_namespace(WORKER):
        connect_hosts()
        run_checks(Path(scratch))
