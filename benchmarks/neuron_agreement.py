"""How closely the simulator agrees with NEST: python benchmarks/neuron_agreement.py"""

from typing import Any

import numpy as np
from neuron_nest import (
    CONDUCTANCE_INPUTS,
    CONDUCTANCE_RATE_GRID,
    NEURONS,
    RATE_GRID,
    STIFF_INPUTS,
    NestClient,
    compare_rates,
    draw_input_counts,
    start_nest,
)
from timing import print_table

from d2d_env.neuron import NeuronSettings, simulate_spike_counts

NUM_STEPS, DURATION_S, SEED = 100_000, 500, 11
CASE_HEADER = "Excitation (Hz)", "Inhibition (Hz)", "Settings"


def compare_voltages(
    nest: NestClient, exc_rate_hz: float, inh_rate_hz: float, keywords: dict[str, Any]
) -> tuple[object, ...]:
    neuron = NeuronSettings.parse(keywords)
    counts = draw_input_counts(exc_rate_hz, inh_rate_hz, neuron, NUM_STEPS, SEED)
    expected, trace = nest.simulate_counts(counts, neuron), simulate_spike_counts(*counts, **keywords)
    times_equal = np.array_equal(trace.spike_times_ms.round(6), expected["spike_times_ms"].round(6))
    difference_mv = np.abs(trace.voltage_mv - expected["V_m"]).max()
    return exc_rate_hz, inh_rate_hz, keywords, f"{difference_mv:.1e}", len(trace.spike_times_ms), times_equal


def main() -> None:
    with start_nest() as nest:
        inputs = [*((4.0, 16.0, keywords) for keywords in NEURONS), *CONDUCTANCE_INPUTS, *STIFF_INPUTS]
        inputs += [(*rates_hz, keywords | {"threshold_mv": -10.0}) for *rates_hz, keywords in STIFF_INPUTS]
        voltages = [compare_voltages(nest, *case) for case in inputs]
        print_table([*CASE_HEADER, "Largest difference (mV)", "Spikes", "Same times"], voltages)
        print_table(
            [*CASE_HEADER, "Ours (Hz)", "NEST (Hz)", "Standard errors apart"],
            [
                (*case, *(f"{x:.2f}" for x in compare_rates(nest, *case, DURATION_S, SEED)))
                for case in RATE_GRID + CONDUCTANCE_RATE_GRID
            ],
        )


if __name__ == "__main__":
    main()
