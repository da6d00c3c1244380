"""The time and memory of a training command, with every process that it starts. Linux only.

python benchmarks/memory.py --mean-field --minutes 30     The arguments are those of train_rllib.py.
"""

import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

if __name__ == "__main__":
    start, totals_gb, runner_gb = time.monotonic(), [], 0.0
    process = psutil.Popen([sys.executable, Path(__file__).parents[1] / "train_rllib.py", *sys.argv[1:]])
    while process.poll() is None:
        with suppress(psutil.Error):  # PSS counts a shared page once.
            memory_by_process = {p: p.memory_full_info() for p in [process, *process.children(recursive=True)]}
            totals_gb.append(sum(memory.pss for memory in memory_by_process.values()) / 1e9)
            runners = (
                memory.rss / 1e9 for p, memory in memory_by_process.items() if p.name().startswith("ray::Batched")
            )
            runner_gb = max([runner_gb, *runners])
        with suppress(psutil.TimeoutExpired):
            process.wait(2)
    tenths = " ".join(f"{np.median(part):.2f}" for part in np.array_split(totals_gb, min(10, len(totals_gb))))
    print(f"{time.monotonic() - start:.0f} s; peak {max(totals_gb):.2f} GB; median in each tenth of the run: {tenths}")
    if runner_gb:
        print(f"The largest runner peaked at {runner_gb:.2f} GB, with the pages that it shares")
    sys.exit(process.returncode)
