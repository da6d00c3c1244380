"""Tianshou's DQN on the AEC form, with a network and a learner for each pair."""

import logging
import math
from typing import Any

import numpy as np
import torch
from channel_network import compute_channel_features
from pettingzoo.utils import parallel_to_aec
from scoring import parse_arguments, report_score
from tianshou.algorithm import DQN, MultiAgentOffPolicyAlgorithm
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, PettingZooEnv
from tianshou.utils.torch_utils import policy_within_training_step
from torch import nn

from d2d_env import BatchedD2DEnv, MeanActionWrapper, Scenario, d2d_v0

NUM_CELLS = 32
MIN_REWARD = 1.0
"""What every pair must earn in a slot after training. A silent pair earns 0, and a random one less."""


class QNetwork(nn.Module):
    """The values of the flat actions. One small network gives each channel's as a parabola over the power in dB."""

    def __init__(self, scenario: Scenario, width: int = 32) -> None:
        super().__init__()
        self.scenario, levels = scenario, scenario.num_power_levels
        self.channel = nn.Sequential(nn.Linear(7, width), nn.Tanh(), nn.Linear(width, 3))
        self.silence = nn.Parameter(torch.zeros(1))
        power = 2 * torch.arange(1, levels + 1).log() / math.log(levels) - 1  # From −1 to 1.
        self.terms = nn.Buffer(torch.stack([power**0, power, power**2]))

    def forward(self, obs: np.ndarray, state: Any = None, info: Any = None) -> tuple[torch.Tensor, Any]:
        values = self.channel(compute_channel_features(torch.as_tensor(obs), self.scenario)) @ self.terms
        return 3 * torch.cat([values.flatten(1), self.silence.expand(len(obs), 1)], dim=1), state  # Rewards reach 10.


def make_env() -> PettingZooEnv:
    cell = MeanActionWrapper(d2d_v0.parallel_env(max_cycles=5))  # Short episodes show more topologies.
    return PettingZooEnv(parallel_to_aec(cell))


def train_networks(networks: list[QNetwork], num_slots: int, seed: int) -> None:
    env, num_pairs = make_env(), len(networks)
    learners = [
        DQN(
            policy=DiscreteQLearningPolicy(model=network, action_space=env.action_space),
            optim=AdamOptimizerFactory(lr=2e-2),
            # A step here is one pair's turn, and the slot pays every pair on the last pair's turn. A return must span
            # a whole round to reach that reward and the pair's own next observation. With 1, only the last pair learns.
            n_step_return_horizon=num_pairs,
            gamma=0.3 ** (1 / num_pairs),  # For one turn, so 0.3 for a slot.
        )
        for network in networks
    ]
    algorithm = MultiAgentOffPolicyAlgorithm(algorithms=learners, env=env)
    cells = DummyVectorEnv([make_env] * NUM_CELLS)
    cells.seed(seed * NUM_CELLS)  # Later resets continue this seed's sequence.
    buffer = VectorReplayBuffer(num_slots * num_pairs * NUM_CELLS, NUM_CELLS)
    collector = Collector(algorithm, cells, buffer, exploration_noise=True)
    collector.reset()
    with policy_within_training_step(algorithm.policy):
        for slot in range(num_slots):
            for learner in learners:  # Start at random, or a pair converges to silence before it finds a good channel.
                learner.policy.set_eps_training(max(1 - 1.5 * slot / num_slots, 0.1))
            collector.collect(n_step=num_pairs * NUM_CELLS)
            for _ in range(4):
                algorithm.update(buffer, sample_size=64 * num_pairs)


def main() -> None:
    args = parse_arguments(__doc__)
    logging.getLogger("tianshou.data.stats").setLevel(logging.ERROR)  # It warns of a reward for each pair.
    torch.manual_seed(args.seed)
    np.random.seed(args.seed)  # noqa: NPY002 (Tianshou explores with NumPy's global generator.)
    scenario = Scenario.parse({})
    networks = [QNetwork(scenario) for _ in range(scenario.num_pairs)]

    @torch.no_grad()
    def compute_actions(obs: np.ndarray) -> np.ndarray:
        return np.stack([network(obs[:, j])[0].argmax(dim=-1) for j, network in enumerate(networks)], axis=1)

    def compute_pair_rewards() -> np.ndarray:
        cells, total = BatchedD2DEnv(100, mean_field=True, max_cycles=20), np.zeros(scenario.num_pairs)
        obs, _ = cells.reset(10**9)  # Far from the seeds of training.
        for _ in range(20):
            obs, rewards, *_ = cells.step(compute_actions(obs))
            total += rewards.mean(axis=0)
        return total / 20

    before = compute_pair_rewards()
    train_networks(networks, 40 if args.quick else 150, args.seed)
    after = compute_pair_rewards()
    for j in range(scenario.num_pairs):
        print(f"pair_{j}: reward {before[j]:5.2f} before training, {after[j]:5.2f} after")
    if not args.quick and after.min() < MIN_REWARD:
        raise SystemExit(f"pair_{after.argmin()} did not learn")
    report_score(compute_actions, args.quick)


if __name__ == "__main__":
    main()
