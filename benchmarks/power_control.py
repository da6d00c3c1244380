"""FP and WMMSE, which are one iteration, against a NumPy version that is batched over layouts, on one thread.

OMP_NUM_THREADS=1 python benchmarks/power_control.py
"""

import time
from functools import partial

import numpy as np
from timing import describe_machine, print_table, time_interleaved

from d2d_env import BatchedD2DEnv
from d2d_env.baselines.fractional import FPParameters, control_power
from d2d_env.baselines.network import compute_received_powers

CASES = {
    "`multicell`, 20 links on 1 channel": (256, {"preset": "multicell", "num_channels": 1}),
    "`adhoc`, 50 links": (256, {"preset": "adhoc"}),
    "`adhoc`, 200 links in 1 km²": (32, {"preset": "adhoc", "num_pairs": 200, "square_side_m": 1000}),
    "`adhoc`, 1,000 links in 5 km²": (4, {"preset": "adhoc", "num_pairs": 1000, "square_side_m": 2236}),
}


def control_power_in_numpy(coupling: np.ndarray, dtype: type, rounds: int = 100) -> np.ndarray:
    """Powers (B, J) from received powers (B, J, J), as [transmitter, receiver] over the noise."""
    cross, links = coupling.astype(dtype), np.arange(coupling.shape[1])
    own = cross[:, links, links]
    cross[:, links, links] = 0
    power = np.ones_like(own)
    for _ in range(rounds):
        signal, noise = power * own, (power[:, None] @ cross)[:, 0] + 1
        y_squared = signal / ((signal + noise) * noise)
        cost = (cross @ y_squared[..., None])[..., 0] + y_squared * own
        power = np.minimum(power * np.square(own / (noise * cost)), 1)
        power = np.where(power > 1e-10, power, 0)  # As in ours. Subnormal numbers would slow NumPy down.
    return power


def main() -> None:
    rows = []
    for label, (layouts, settings) in CASES.items():
        env = BatchedD2DEnv(layouts, **settings)
        env.reset(0)
        nets, shape = compute_received_powers(env.radio), (layouts, env.num_pairs)
        cases = {
            dtype: partial(control_power_in_numpy, nets.coupling[:, 0], dtype) for dtype in (np.float32, np.float64)
        }
        ours = partial(control_power, nets, np.zeros(shape, np.int64), np.ones(shape), FPParameters())
        if (abs(ours() - cases[np.float64]()) > 0.01).mean() > 0.01:
            raise SystemExit(f"{label}: the two versions disagree")
        times = {
            key: timing.divide_by(layouts)
            for key, timing in time_interleaved(cases | {"ours": ours}, clock=time.process_time).items()
        }
        numpy = min((times[dtype] for dtype in cases), key=lambda timing: timing.median_s)
        rows.append([label, layouts, times["ours"], numpy, f"{numpy.compute_ratio(times['ours']):.1f}×"])
    print(f"100 rounds, per layout. NumPy is the faster of float32 and float64. {describe_machine()}\n")
    print_table(["Network", "Batch", "Ours", "NumPy", "Ratio"], rows)


if __name__ == "__main__":
    main()
