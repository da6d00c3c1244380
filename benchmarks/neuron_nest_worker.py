# /// script
# requires-python = "==3.13.*"
# dependencies = ["nest-simulator==3.10.0", "numpy==2.6.0"]
# ///
"""Run NEST simulations: one JSON request on each line of stdin, one JSON response on each line of stdout.

NEST has no wheel for the project's Python, so this script runs in its own environment and imports nothing of the
project. `neuron_nest.py` is its client.
"""

import json
import sys
import time
from typing import Any

import nest


def simulate_network(request: dict[str, Any]) -> dict[str, Any]:
    """Simulate unconnected neurons on one thread. `cpu_s` covers the construction and the simulation."""
    nest.ResetKernel()
    start_s, step_ms = time.process_time(), request["time_step_ms"]
    nest.set(resolution=step_ms, local_num_threads=1, rng_seed=request["seed"])
    neurons = nest.Create(request["model"], request["num_neurons"], params=request["params"])
    recorder = nest.Create("spike_recorder")
    nest.Connect(neurons, recorder, syn_spec={"delay": request["delay_ms"]})
    for source in request["sources"]:
        generator = nest.Create(source["model"], params=source["params"])
        nest.Connect(generator, neurons, syn_spec={"weight": source["weight"], "delay": request["delay_ms"]})
    if request["record"]:
        meter = nest.Create("multimeter", params={"interval": step_ms, "record_from": request["record"]})
        nest.Connect(meter, neurons, syn_spec={"delay": step_ms})
    nest.Simulate(request["duration_ms"])
    cpu_s = time.process_time() - start_s
    recordings = {name: list(meter.events[name]) for name in request["record"]}
    return {"cpu_s": cpu_s, "spike_times_ms": list(recorder.events["times"]), **recordings}


if __name__ == "__main__":
    nest.verbosity = nest.VerbosityLevel.ERROR
    for line in sys.stdin:
        print(json.dumps(simulate_network(json.loads(line))), flush=True)
