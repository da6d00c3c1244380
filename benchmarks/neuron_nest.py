"""The neuron in NEST: the oracle of the tests and the peer of the speed benchmark."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from d2d_env.neuron import NeuronSettings, firing_rate_hz

# Current-based neurons for the comparison on given input, at 4 Hz of excitation and 16 Hz of inhibition.
NEURONS: list[dict[str, Any]] = [
    {},
    {"tau_exc_ms": 0.5, "tau_inh_ms": 5.0, "exc_weight_pa": 210.0, "inh_weight_pa": -20.0},
    {"tau_membrane_ms": 2.0, "capacitance_pf": 80.0},  # Equal time constants, where the closed form is singular.
    {"rest_mv": -65.0, "reset_mv": -60.0, "threshold_mv": -50.0, "refractory_ms": 0.0, "bias_pa": 150.0},
    {"time_step_ms": 0.25, "refractory_ms": 1.1},
]

CONDUCTANCE = {"synapse": "conductance"}
# (exc_rate_hz, inh_rate_hz, settings) for the comparison on given input with conductance-based synapses.
CONDUCTANCE_INPUTS: list[tuple[float, float, dict[str, Any]]] = [
    (2.0, 0.3, CONDUCTANCE),
    (9.0, 4.1, CONDUCTANCE),
    (30.0, 15.0, CONDUCTANCE),
    (9.0, 3.0, CONDUCTANCE | {"bias_pa": 200.0, "inh_reversal_mv": -85.0, "exc_reversal_mv": -5.0, "refractory_ms": 0}),
    (9.0, 4.1, CONDUCTANCE | {"tau_exc_ms": 1.5, "exc_weight_ns": 1.0, "tau_inh_ms": 8.0, "inh_weight_ns": 0.8}),
]
# Here the two integrators differ most, so a voltage that just reaches the threshold often fires in only one of them.
STIFF_INPUTS: list[tuple[float, float, dict[str, Any]]] = [
    (100.0, 48.0, CONDUCTANCE),
    (9.0, 4.1, CONDUCTANCE | {"time_step_ms": 0.2, "capacitance_pf": 150.0}),
]
# The inputs that hold the free mean voltage at −55 mV, where the output rate is not monotonic in the excitation.
BALANCED_LINE = [
    (exc_hz, round((exc_hz * 7.1 * 0.2 * 55 - 250 / np.e) / (3.7 * 2 * 20), 3)) for exc_hz in (2, 4.2, 13, 30, 100)
]

# (exc_rate_hz, inh_rate_hz, settings) for the comparison of firing rates.
RATE_GRID: list[tuple[float, float, dict[str, Any]]] = [
    (4.0, 16.5, {}),
    (4.0, 16.75, {}),
    (4.0, 17.0, {}),
    (5.0, 20.8, {}),
    (4.0, 14.0, {}),
    (10.0, 8.0, {"num_exc": 800, "num_inh": 200, "exc_weight_pa": 15.0, "inh_weight_pa": -40.0}),
    (5.0, 5.0, {"num_exc": 40, "num_inh": 10, "exc_weight_pa": 300.0, "inh_weight_pa": -400.0}),
    (20.0, 19.0, {"num_exc": 100_000, "num_inh": 25_000, "exc_weight_pa": 2.0, "inh_weight_pa": -8.3}),
    (7.0, 0.0, {"num_exc": 1_000, "exc_weight_pa": 10.0}),
]
CONDUCTANCE_RATE_GRID = [
    (*rates_hz, CONDUCTANCE) for rates_hz in ((9.0, 3.5), (9.0, 4.1), (9.0, 4.7), (9.0, 5.3), *BALANCED_LINE)
]


class NestClient:
    """Sends simulations to a running `neuron_nest_worker.py`. `cpu_s` is the CPU time that NEST has spent on them."""

    def __init__(self, worker: subprocess.Popen) -> None:
        self._worker, self.cpu_s = worker, 0.0

    def simulate_poisson(
        self, exc_rate_hz: float, inh_rate_hz: float, duration_s: float, neuron: NeuronSettings, **options: Any
    ) -> np.ndarray:
        """Return the spike times in ms under one Poisson generator for each population."""
        sources = [{"rate": float(exc_rate_hz * neuron.num_exc)}, {"rate": float(inh_rate_hz * neuron.num_inh)}]
        return self._send_request(neuron, "poisson_generator", sources, duration_s * 1e3, **options)["spike_times_ms"]

    def simulate_counts(self, counts: np.ndarray, neuron: NeuronSettings) -> dict[str, np.ndarray]:
        """Return `V_m` and `spike_times_ms` for counts of shape (2, T). The first two columns must be 0."""
        step_ms, num_steps = neuron.time_step_ms, counts.shape[1]
        sources = [
            {"spike_times": (np.flatnonzero(row) * step_ms).tolist(), "spike_multiplicities": row[row > 0].tolist()}
            for row in counts
        ]
        duration_ms = (num_steps + 1) * step_ms  # The multimeter reports one step late.
        response = self._send_request(neuron, "spike_generator", sources, duration_ms, delay_ms=step_ms, record=["V_m"])
        times_ms = response["spike_times_ms"]
        return {"V_m": response["V_m"][:num_steps], "spike_times_ms": times_ms[times_ms < (num_steps + 0.5) * step_ms]}

    def _send_request(
        self, neuron: NeuronSettings, generator: str, sources: Sequence[dict], duration_ms: float, **options: Any
    ) -> dict[str, np.ndarray]:
        model, params, weights = _convert_neuron(neuron)
        request = {
            "model": model,
            "params": params,
            "sources": [{"model": generator, "params": p, "weight": w} for p, w in zip(sources, weights, strict=True)],
            "time_step_ms": neuron.time_step_ms,
            "duration_ms": duration_ms,
            **{"seed": 1, "num_neurons": 1, "delay_ms": 1.0, "record": [], **options},
        }
        print(json.dumps(request), file=self._worker.stdin, flush=True)
        if not (line := self._worker.stdout.readline()):
            raise RuntimeError(f"the NEST worker exited with status {self._worker.wait()}; see its stderr")
        response = json.loads(line)
        self.cpu_s += response.pop("cpu_s")
        return {name: np.array(values) for name, values in response.items()}


@contextmanager
def start_nest() -> Iterator[NestClient]:
    """Start NEST in its own Python 3.13 environment, which uv creates on first use."""
    command = ["uv", "run", "--quiet", "--script", str(Path(__file__).with_name("neuron_nest_worker.py"))]
    # pyenv's python3.13 shim fails unless that version is selected, and uv then does not find the interpreter.
    environment = os.environ | {"PYENV_VERSION": "3.13", "PYNEST_QUIET": "1"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as worker:
        yield NestClient(worker)


def _convert_neuron(neuron: NeuronSettings) -> tuple[str, dict[str, float], tuple[float, float]]:
    """Return NEST's model name, parameters and synaptic weights."""
    params = {
        "C_m": neuron.capacitance_pf,
        "tau_syn_ex": neuron.tau_exc_ms,
        "tau_syn_in": neuron.tau_inh_ms,
        "t_ref": neuron.refractory_ms,
        "E_L": neuron.rest_mv,
        "V_m": neuron.rest_mv,
        "V_reset": neuron.reset_mv,
        "V_th": neuron.threshold_mv,
        "I_e": neuron.bias_pa,
    }
    if neuron.synapse == "conductance":
        params |= {"g_L": neuron.leak_ns, "E_ex": neuron.exc_reversal_mv, "E_in": neuron.inh_reversal_mv}
        return "iaf_cond_alpha", params, (neuron.exc_weight_ns, -neuron.inh_weight_ns)
    return "iaf_psc_alpha", params | {"tau_m": neuron.tau_membrane_ms}, (neuron.exc_weight_pa, neuron.inh_weight_pa)


def draw_input_counts(
    exc_rate_hz: float, inh_rate_hz: float, neuron: NeuronSettings, num_steps: int, seed: int
) -> np.ndarray:
    """Draw Poisson counts of shape (2, num_steps)."""
    rates_hz = np.array([[exc_rate_hz * neuron.num_exc], [inh_rate_hz * neuron.num_inh]])
    counts = np.random.default_rng(seed).poisson(rates_hz * neuron.time_step_ms / 1e3, (2, num_steps))
    counts[:, :2] = 0  # NEST needs a synaptic delay.
    return counts


def compare_rates(
    nest: NestClient, exc_rate_hz: float, inh_rate_hz: float, keywords: dict[str, Any], duration_s: int, seed: int
) -> tuple[float, float, float]:
    """Return our rate, NEST's, and their difference in standard errors, which come from NEST's 1 s counts."""
    times_ms = nest.simulate_poisson(exc_rate_hz, inh_rate_hz, duration_s, NeuronSettings.parse(keywords), seed=seed)
    counts, _ = np.histogram(times_ms, duration_s, (0, duration_s * 1e3))
    duration_ratio = 10
    rate_hz = firing_rate_hz(exc_rate_hz, inh_rate_hz, duration_ratio * duration_s, seed, **keywords)
    standard_error_hz = counts.std(ddof=1) * np.sqrt((1 + 1 / duration_ratio) / duration_s)
    return rate_hz, counts.mean(), (rate_hz - counts.mean()) / standard_error_hz
