"""The energy of the network in one pair's decision, estimated from its operation counts on rollouts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from d2d_env.batched import BatchedD2DEnv
from d2d_env.metrics import TEST_SEED
from rllib_models.actors.actor import Actor, Memory, Step
from rllib_models.policy import D2DPolicy
from rllib_models.spiking.operations import ACCUMULATE_PJ, Operations
from rllib_models.tables import Table

_MAX_EPISODES, _MAX_SLOTS = 32, 100

_ROLLOUT_BUDGET, _ENV_COST_PER_LINK = 5 * 10**9, 1000
"""The cost allowed for the rollouts, and the env's cost per link and slot, in units of one weight use."""

_MAX_ACTIVATIONS_PER_SLOT = 200_000
"""Above this, a random sample of the passes is counted."""

_DATA_MOVEMENT = {
    *("__get__", "__getitem__", "cat", "contiguous", "expand", "expand_as", "flatten", "full_like", "gather", "pad"),
    *("permute", "reshape", "split", "stack", "tensor", "to", "transpose", "unbind", "unflatten", "view", "zeros_like"),
}


def generate_actor_steps(policy: D2DPolicy, num_episodes: int, num_slots: int) -> Iterator[Step]:
    """Yield the actor's `Step` for each slot of the first evaluation episodes. The policy's own RNG is not used."""
    rng, policy_state, memory = np.random.default_rng(0), policy.get_initial_state(num_episodes), Memory()
    env = BatchedD2DEnv(num_episodes, mean_field=policy.mean_field, **dict(policy.scenario))
    obs, _ = env.reset(list(range(TEST_SEED, TEST_SEED + num_episodes)))
    for _ in range(num_slots):
        with torch.no_grad():
            step = policy.actor.step(torch.from_numpy(obs), memory)
        yield step
        actions, policy_state = policy.compute_actions(obs, policy_state, rng)
        obs, memory = env.step(actions)[0], step.memory


@torch.no_grad()
def measure_energy(policy: D2DPolicy) -> dict[str, Any]:
    """Estimate the energy per decision of the network alone, without the features and memory traffic.

    Args:
        policy: A D2D policy from `load_policy`, with a built-in network.

    Returns:
        A JSON-serialisable dict, described in docs/energy.md. `whole_pj` is the network's energy in picojoules, and
        `feature_operations` the number of operations in the features, which `whole_pj` excludes.

    Raises:
        SettingsError: The actor has a custom network.
    """
    actor, (num_episodes, num_slots) = policy.actor, _choose_rollout_size(policy.actor)
    slots = list(_sample_passes(actor, generate_actor_steps(policy, num_episodes, num_slots)))
    # An event-driven network's operations depend on the previous slot, so its slots are counted as one sequence.
    sequences = [torch.cat(slots, dim=2)] if actor.settings.event_driven else slots
    mask = (torch.arange(num_slots)[:, None] > 0) * float(bool(actor.settings.memory))
    counts = [actor.network.count_operations(features, mask[: features.shape[2]]) for features in sequences]
    parts = {
        name: Operations(*(actor.passes_per_decision * np.mean([one.parts[name] for one in counts], axis=0)).tolist())
        for name in counts[0].parts
    }
    return {
        "kind": actor.settings.kind,
        "event_driven": actor.settings.event_driven,
        "episodes": num_episodes,
        "slots": num_slots,
        "synaptic_pj": parts["synapses"].pj,
        "whole_pj": sum(part.pj for part in parts.values()),
        "feature_operations": count_feature_operations(actor),
        "parts": {name: part._asdict() | {"pj": part.pj} for name, part in parts.items()},
        "firing_rates": {
            name: float(np.mean([count.firing_rates[name] for count in counts])) for name in counts[0].firing_rates
        },
    }


def build_energy_table(result: Mapping[str, Any]) -> Table:
    """Tabulate the operations and the energy in a result of `measure_energy`."""
    keys, feature_operations = ("accumulates", "multiply_accumulates", "pj"), result["feature_operations"]
    values = {name: [part[key] for key in keys] for name, part in result["parts"].items()}
    values["network alone"] = [sum(column) for column in zip(*values.values(), strict=True)]
    title = (
        "Estimated energy per decision of the network alone (45 nm, 32-bit floats), without memory traffic. The "
        f"features add {feature_operations:,} operations, or at least {feature_operations * ACCUMULATE_PJ:,.0f} pJ"
    )
    rows = [[name, *(f"{value:,.0f}" for value in row)] for name, row in values.items()]
    return Table(title, ["", "Accumulates", "Multiply-accumulates", "pJ"], rows)


def build_firing_table(result: Mapping[str, Any]) -> Table:
    """Tabulate the firing rates in a result of `measure_energy`."""
    title = "Spikes per neuron and time step" if result["kind"] == "spiking" else "Share of non-zero activations"
    if result["event_driven"]:
        title += "; for the encoder, changes per comparator"
    return Table(title, ["Layer", "Rate"], [[name, f"{rate:.3f}"] for name, rate in result["firing_rates"].items()])


def _choose_rollout_size(actor: Actor) -> tuple[int, int]:
    """Return the numbers of episodes and slots. A large cell or network gets fewer episodes, then fewer slots."""
    scenario, pass_cost = actor.scenario, actor.network.count_weight_uses() // actor.groups
    slot_cost = scenario.num_pairs * actor.passes_per_decision * pass_cost + _ENV_COST_PER_LINK * scenario.num_links
    total_slots = max(_ROLLOUT_BUDGET // slot_cost, 2)
    num_slots = min(scenario.max_cycles, _MAX_SLOTS, total_slots)
    return min(total_slots // num_slots, _MAX_EPISODES), num_slots


def _sample_passes(actor: Actor, steps: Iterable[Step]) -> Iterator[Tensor]:
    """Yield the features (G, F, 1, n) of n random passes per slot: the same passes for an event-driven network."""
    rng, indices = np.random.default_rng(0), None
    sample_size = max(_MAX_ACTIVATIONS_PER_SLOT // (actor.groups * actor.network.activations_per_pass), 1)
    for step in steps:
        features = step.features.flatten(2)
        if indices is None or not actor.settings.event_driven:
            num_passes = features.shape[2]
            indices = torch.from_numpy(rng.choice(num_passes, min(sample_size, num_passes), replace=False))
        yield features[:, :, None, indices]


class _CallRecorder(TorchFunctionMode):
    """Records the name, input tensors and output tensors of every torch call."""

    def __init__(self) -> None:
        self.calls: list[tuple[str, list[Tensor], list[Tensor]]] = []

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **kwargs or {})
        self.calls.append((func.__name__, _find_tensors([*args, *(kwargs or {}).values()]), _find_tensors([result])))
        return result


def _find_tensors(values: Iterable[Any]) -> list[Tensor]:
    items = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in items if isinstance(item, Tensor)]


def count_feature_operations(actor: Actor) -> int:
    """Count the scalar operations that one decision's features and filter state depend on, by tracing them in torch.

    Every arithmetic operation, comparison and elementary function counts as one. The flat form has none.
    """
    obs = torch.zeros(actor.groups, actor.obs_size, dtype=torch.float64)  # float32 would run the compiled kernel.
    with _CallRecorder() as recorder:
        features, filter_state, _ = actor.perceive(obs, None)
    live_ids, total = set(map(id, [features, filter_state] if actor.settings.memory else [features])), 0
    for name, inputs, outputs in reversed(recorder.calls):
        if live_ids.intersection(map(id, outputs)):
            live_ids.update(map(id, inputs))
            if name not in _DATA_MOVEMENT:
                total += max(tensor.numel() for tensor in inputs + outputs)
    return total // actor.groups
