"""Forward and backward beside snnTorch and SpikingJelly, on one thread: python benchmarks/spiking_peers.py"""

from collections.abc import Callable
from functools import partial

import torch
from peer_networks import PEERS, PeerEventNetwork, PeerNetwork
from timing import describe_machine, print_table, time_interleaved

from d2d_env import Scenario
from rllib_models.actors.features import decibels
from rllib_models.actors.settings import ActorSettings
from rllib_models.learning.settings import PPOSettings
from rllib_models.spiking.event import EventNetwork
from rllib_models.spiking.network import PopulationNetwork
from rllib_models.spiking.settings import SpikingSettings

DEFAULT = SpikingSettings()
POPSAN = SpikingSettings(time_steps=5, encoder_neurons=10, decoder_neurons=10, encoder_range=3, encoder_sigma=0.15**0.5)

NETWORKS = {
    "Population-coded actor, 160 decisions": (len(decibels.NAMES), 2, [16], DEFAULT, 160 * 30),
    "Population-coded actor, 1,000 decisions": (len(decibels.NAMES), 2, [16], DEFAULT, 1000 * 30),
    "PopSAN's size, 100 rows": (17, 6, [256, 256], POPSAN, 100),
    "PopSAN's size, 1,000 rows": (17, 6, [256, 256], POPSAN, 1000),
}


def compute_outputs(network: PopulationNetwork, x: torch.Tensor) -> torch.Tensor:
    return network(x)[0]


def compare_times(name: str, functions: dict[str, Callable], x: torch.Tensor) -> list[object]:
    grad = torch.randn(functions["ours"](x).numel())

    def run_forward_backward(function: Callable) -> None:
        outputs = function(x)
        outputs.backward(grad.view(outputs.shape))

    times = time_interleaved(
        {key: partial(run_forward_backward, function) for key, function in functions.items()}, sample_s=0.1
    )
    return [name, *times.values(), f"{min(times[peer].compute_ratio(times['ours']) for peer in PEERS):.1f}×"]


def compare_event_driven(decisions: int) -> list[object]:
    """The default actor, on sequences as long as PPO's."""
    actor, slots = ActorSettings().resolve(scenario := Scenario()), PPOSettings().unroll_slots
    sizes, shape = (len(actor.features), 2, *actor.hidden), (slots, decisions // slots, scenario.num_channels)
    ours = EventNetwork(*sizes, actor.event)
    state, mask = torch.zeros(*shape[1:], ours.state_size), torch.ones(shape[:2])
    peers = {name: PeerEventNetwork(name, *sizes, actor.event.comparators) for name in PEERS}
    functions = {"ours": lambda x: ours(x.flatten(1, 2)[None], state, mask)[0], **peers}
    return compare_times(f"Event-driven actor, {decisions:,} decisions", functions, torch.randn(sizes[0], *shape))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows = [compare_event_driven(decisions) for decisions in (160, 1000)]
    for name, (features, *layout, count) in NETWORKS.items():
        network = PopulationNetwork(features, *layout)
        networks = {"ours": partial(compute_outputs, network)} | {p: PeerNetwork(p, features, *layout) for p in PEERS}
        rows.append(compare_times(name, networks, torch.randn(1, features, count)))
    print(describe_machine(), "\n")
    print_table(["Forward and backward", "d2d-env", *PEERS, "Over the faster peer"], rows)
