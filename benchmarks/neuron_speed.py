"""The simulator beside NEST, by CPU time on one thread: python benchmarks/neuron_speed.py

Both times include building the neurons and their Poisson sources, but not starting the process. NEST simulates a batch
as one network, has no voltmeter, and is timed at several delays, which set how often it exchanges spikes. The ratio is
to its fastest.
"""

import time
from functools import partial
from typing import Any

from neuron_nest import CONDUCTANCE, NestClient, start_nest
from timing import describe_machine, print_table, time_interleaved

from d2d_env.neuron import NeuronSettings, simulate_batch

DELAYS_MS = 1.0, 3.0, 10.0
# The settings, the number of neurons, and the two input rates in Hz with the duration in s.
CASES: dict[str, tuple[dict[str, Any], int, tuple[float, float, float]]] = {
    "Current-based, 1 neuron × 25 s": ({}, 1, (4.0, 16.75, 25.0)),
    "Conductance-based, 10 neurons × 5 s": (CONDUCTANCE, 10, (9.0, 4.7, 5.0)),
    "Conductance-based, 100 neurons × 1 s": (CONDUCTANCE, 100, (9.0, 4.7, 1.0)),
}


def time_case(nest: NestClient, keywords: dict[str, Any], num_neurons: int, arguments: tuple) -> tuple[object, ...]:
    simulate_ours = partial(simulate_batch, [arguments[0]] * num_neurons, *arguments[1:], seed=1, **keywords)
    simulate_in_nest = partial(
        nest.simulate_poisson, *arguments, NeuronSettings.parse(keywords), num_neurons=num_neurons
    )
    cases = {delay_ms: partial(simulate_in_nest, delay_ms=delay_ms) for delay_ms in DELAYS_MS}
    timings = time_interleaved(
        {None: simulate_ours, **cases}, repeats=5, clock=lambda: time.process_time() + nest.cpu_s
    )
    best_ms = min(DELAYS_MS, key=lambda delay_ms: timings[delay_ms].median_s)
    return timings[None], timings[best_ms], f"{best_ms:g} ms", f"{timings[best_ms].compute_ratio(timings[None]):.0f}×"


def main() -> None:
    with start_nest() as nest:
        rows = [(name, *time_case(nest, *case)) for name, case in CASES.items()]
    print(f"CPU time, median ± half the IQR. {describe_machine()}.\n")
    print_table(["Case", "d2d-env", "NEST", "NEST's delay", "Speed-up"], rows)


if __name__ == "__main__":
    main()
