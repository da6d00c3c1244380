"""What movement adds to a step, and with --load, how long a 200 MB trace takes to load."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from episodes import make_batched_episode, make_parallel_episode
from timing import describe_machine, print_table, time_interleaved

from d2d_env import d2d_v0

NUM_ENVS = 64
LARGE_BYTES = 200_000_000
NETWORKS: dict[str, dict[str, Any]] = {
    "Default": {},
    "100 pairs, 100 channels": {"num_pairs": 100, "num_channels": 100},
    "`adhoc`": {"preset": "adhoc"},
    "`highway`": {"preset": "highway"},
    "TR 38.901": {"bs_pathloss": "tr38901-uma", "d2d_pathloss": "tr38901-umi"},
}
FORMATS = {
    "csv": ("time_s,id,x_m,y_m\n", "", "{time:.1f},{id},{x:.2f},{y:.2f}\n", "", ""),
    "degrees.csv": ("time_s,id,lon,lat\n", "", "{time:.1f},{id},{lon:.6f},{lat:.6f}\n", "", ""),
    "xml": (
        "<fcd-export>\n",
        '<timestep time="{time:.2f}">\n',
        '<vehicle id="{id}" x="{x:.2f}" y="{y:.2f}" angle="90.00" type="car" speed="20.00" pos="5.10" lane="a_0"/>\n',
        "</timestep>\n",
        "</fcd-export>\n",
    ),
}
"""A file's header, the header of a time step, a device's row, the footer of a time step, and the file's footer."""


def write_trace(path: Path, form: str, seconds: float = np.inf, rate_hz: int = 10) -> Path:
    """400 devices that move randomly at about 30 km/h, recorded up to that time or to 200 MB."""
    header, step_header, row, step_footer, footer = FORMATS[form]
    rng, step = np.random.default_rng(0), 0
    points = rng.uniform(0, 700, (400, 2))
    with path.open("w") as file:
        size = file.write(header)
        while size < LARGE_BYTES and (time_s := step / rate_hz) <= seconds:
            points, step = points + rng.normal(0, 7 / rate_hz, points.shape), step + 1
            rows = (
                row.format(time=time_s, id=n, x=x, y=y, lon=13 + x / 68e3, lat=52 + y / 111e3)
                for n, (x, y) in enumerate(points.tolist())
            )
            size += file.write(step_header.format(time=time_s) + "".join(rows) + step_footer)
        file.write(footer)
    return path


def print_steps(directory: Path) -> None:
    kinds: dict[str, dict[str, Any]] = {"Static": {"mobility": False}, "Drawn": {"mobility": True}}
    for rate_hz in 1, 10:  # The first is SUMO's default.
        kinds[f"Recorded at {rate_hz} Hz"] = {"tracks": write_trace(directory / f"{rate_hz}.csv", "csv", 20, rate_hz)}
    rows = []
    for name, network in NETWORKS.items():
        for form in "PettingZoo", f"Batch of {NUM_ENVS}":
            cases = {
                kind: make_parallel_episode(d2d_v0.parallel_env(**network, **movement))
                if form == "PettingZoo"
                else make_batched_episode(NUM_ENVS, **network, **movement)
                for kind, movement in kinds.items()
            }
            static, *moving = time_interleaved(cases, repeats=9, sample_s=0.02, clock=time.process_time).values()
            slots = d2d_v0.parallel_env(**network).scenario.max_cycles
            rows.append([name, form, static.divide_by(slots), *(f"{one.compute_ratio(static):.2f}×" for one in moving)])
    print(f"A step with its share of the reset, in CPU time. {describe_machine()}.\n")
    print_table(["Network", "Env", *kinds], rows)


def print_loading(directory: Path) -> None:
    for form in FORMATS:
        path = write_trace(directory / f"large.{form}", form)
        subprocess.run([sys.executable, __file__, "--first-step", path], check=True)
        path.unlink()


def print_first_step(path: str) -> None:
    d2d_v0.parallel_env(tracks=path).reset(seed=0)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(f"{Path(path).name}: {time.process_time():.1f} s of CPU time, {usage.ru_maxrss / 1e6:.2f} GB at the peak")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", action="store_true")
    parser.add_argument("--first-step", help=argparse.SUPPRESS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if args.first_step:
            print_first_step(args.first_step)
        else:
            (print_loading if args.load else print_steps)(Path(temporary))
