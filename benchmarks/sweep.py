"""Time a sweep of short runs against a single such run: python benchmarks/sweep.py [STEPS]"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import describe_machine, print_table

from rllib_models.training.cluster import count_usable_cores

RATES, SEEDS = ("1e-3", "3e-3", "1e-2"), 2


def time_command(*arguments: object) -> float:
    command = "import sys; from rllib_models.cli import main; sys.exit(main())"
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", command, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


if __name__ == "__main__":
    run, count = ["--mean-field", "--steps", sys.argv[1] if sys.argv[1:] else 16_000], len(RATES) * SEEDS
    with tempfile.TemporaryDirectory() as directory:
        single_s = time_command("train", *run, "--num-env-runners=0", "--out", Path(directory, "single"))
        varied = f"--vary=ppo.lr={','.join(RATES)}"
        sweep_s = time_command("sweep", *run, varied, f"--seeds={SEEDS}", "--out", Path(directory, "sweep"))
    cores = min(count_usable_cores(), count)
    print(describe_machine())
    print_table(
        ["One run, s", f"A sweep of {count}, s", f"Over {count} runs ÷ {cores} cores"],
        [[f"{single_s:.1f}", f"{sweep_s:.1f}", f"{sweep_s / (single_s * count / cores):.2f}×"]],
    )
