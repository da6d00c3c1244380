"""Check the GPU path, and time it: python benchmarks/gpu.py

It needs a CUDA build of torch, which brings Triton, and the peers of `make bench`. It exits with status 1 if a check
fails or a target is missed. `--device cpu` rehearses it with small sizes and generated C++; its times mean nothing.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from timing import describe_machine, print_table, time_interleaved

from d2d_env.metrics import evaluate
from rllib_models.learning.advantages import Moments
from rllib_models.spiking.network import PopulationNetwork
from rllib_models.training.config import apply_changes, build_task

Row = tuple[str, str, str, bool]  # The check, the result, the target, and whether it is met.

KINDS = {
    "PPO": {},
    "PPO, population-coded": {"actor.event_driven": False},
    "AC": {"algo": "ac"},
    "PPO, a probabilistic network per pair": {"actor.shared": False, "actor.spiking.coding": "probabilistic"},
}


def build_algorithm(changes: dict[str, Any], device: str | None = None) -> tuple[Any, Any]:
    """Build a task and its algorithm, on the device's code path or else on the CPU kernels."""
    task = build_task(apply_changes({"mean_field": True, "num_gpus": int(device == "cuda")}, changes))
    algorithm = task.build_algorithm()
    for module in algorithm.get_policy().model.modules():
        if isinstance(module, PopulationNetwork):
            module.compile_on_cpu = device == "cpu"
    return task, algorithm


def check_gradients(device: str) -> Iterator[Row]:
    """The same weights and rows on both. A voltage within rounding of the threshold may spike on only one of them."""
    for name, changes in KINDS.items():
        core, other = (build_algorithm(changes | {"steps": 1}, target)[1].env_runner for target in (None, device))
        core.collect_rollout(None, 0, 0)
        other.collect_rollout(None, 0, 0)  # A learner takes its scenario from a rollout.
        other.learner.set_weights(core.learner.get_weights())
        rows, count = core.learner.get_minibatch(0), -len(core.learner.loss_names)
        features = core.learner.model.actor.compute_features
        # PPO's rows hold their features. AC computes them, and exp and log round differently on each device.
        other.learner.model.actor.compute_features = lambda obs, features=features: features(obs.cpu()).to(obs.device)
        expected = core.learner.compute_gradient(rows, Moments(), 0.01)[:count]
        actual = other.learner.compute_gradient(
            {key: values.to(device) for key, values in rows.items()}, Moments(), 0.01
        )[:count]
        error = float((actual.cpu() - expected).norm() / expected.norm())
        yield f"{name}: the gradient's relative error", f"{error:.1e}", "< 1e-2", error < 1e-2


def check_score(device: str, steps: int) -> Row:
    scores = []
    for target in None, device:
        (task, algorithm), done = build_algorithm({"steps": steps, "seed": 1}, target), 0
        while done < steps:
            done = algorithm.train_iteration(done / steps)["steps"]
        policy = task.load_policy(algorithm.get_policy_weights())
        scores.append(evaluate({"policy": policy.contender()}, policy.scenario)["policy"]["score"])
    return "The score; one core's", f"{scores[1]:.3f}; {scores[0]:.3f}", "within 0.02", scores[1] > scores[0] - 0.02


def measure_speedup(ours: Callable[[], object], theirs: Callable[[], object], device: str) -> float:
    def run_and_synchronize(case: Callable[[], object]) -> None:
        case()
        torch.get_device_module(device).synchronize()

    times = time_interleaved(
        {"ours": partial(run_and_synchronize, ours), "theirs": partial(run_and_synchronize, theirs)}, repeats=5
    )
    return times["theirs"].compute_ratio(times["ours"])


def time_training(device: str) -> Row:
    (_, core), (task, other) = (build_algorithm({"steps": 10**8}, target) for target in (None, device))
    ratio = task.config.batch_scale * measure_speedup(other.train, core.train, device)
    return "Training: decisions a second, over one core's", f"{ratio:.1f}×", "20×", ratio >= 20


def time_network(device: str, decisions: int) -> Row:
    os.environ["SJ_LIF_CUDA_IMPLEMENTATION"] = "triton"  # Read on import. SpikingJelly then fails if it cannot use it.
    from peer_networks import PeerNetwork

    actor = build_algorithm({"actor.event_driven": False}, device)[1].get_policy().model.actor
    features, settings = len(actor.feature_names), actor.settings
    peer = PeerNetwork("SpikingJelly", features, 2, settings.hidden, settings.spiking).to(device)
    x = torch.randn(1, features, decisions * actor.scenario.num_channels, device=device)
    ratio = measure_speedup(lambda: actor.network(x)[0].sum().backward(), lambda: peer(x).sum().backward(), device)
    return f"Forward and backward of {decisions:,} decisions, over SpikingJelly's", f"{ratio:.1f}×", "2×", ratio >= 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    on_gpu = (device := parser.parse_args().device) == "cuda"
    if on_gpu and not torch.cuda.is_available():
        sys.exit("torch finds no GPU; --device cpu rehearses the script")
    torch._dynamo.config.recompile_limit = 64  # This one process compiles for many networks and shapes.
    checks = [*check_gradients(device), check_score(device, 400_000 if on_gpu else 6400)]
    speeds = [time_training(device), time_network(device, 64_000 if on_gpu else 1000)]
    print(torch.cuda.get_device_name() if on_gpu else "No GPU", "and", describe_machine(), "\n")
    print_table(["", "Found", "Target", "Met"], checks + speeds)
    sys.exit(not all(row[-1] for row in checks + speeds * on_gpu))
