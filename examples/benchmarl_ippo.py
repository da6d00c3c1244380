"""BenchMARL's independent PPO, with the cell as a task and the per-channel network as a model."""

from collections.abc import Callable
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from benchmarl.algorithms import IppoConfig
from benchmarl.environments.pettingzoo.common import PettingZooClass
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.models import MlpConfig, Model, ModelConfig
from channel_network import ChannelNetwork
from scoring import parse_arguments, report_score
from tensordict import TensorDict
from torchrl.envs import PettingZooWrapper

from d2d_env import MeanActionWrapper, Scenario, d2d_v0

SETTINGS = {"max_cycles": 20}  # Short episodes show more topologies.


class CellTask(PettingZooClass):
    def get_env_fun(self, num_envs: int, continuous_actions: bool, seed: int, device: str) -> Callable:
        seeds = np.random.default_rng(seed)

        def make_env() -> PettingZooWrapper:
            cell = MeanActionWrapper(d2d_v0.parallel_env(render_mode="rgb_array", **self.config))
            env = PettingZooWrapper(cell, categorical_actions=True, device=device)
            cell.reset(seed=int(seeds.integers(10**6)))  # Later resets continue this seed's sequence.
            return env

        return make_env

    def supports_discrete_actions(self) -> bool:
        return True


class ChannelModel(Model):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network = ChannelNetwork(Scenario.parse(SETTINGS))

    def _forward(self, tensordict: TensorDict) -> TensorDict:
        return tensordict.set(self.out_key, self.network(tensordict[self.in_key]))


@dataclass
class ChannelModelConfig(ModelConfig):
    @staticmethod
    def associated_class() -> type[Model]:
        return ChannelModel


def main() -> None:
    args = parse_arguments(__doc__)
    config = ExperimentConfig.get_from_yaml()
    config.gamma, config.lr, config.max_n_frames = 0.5, 1e-2, 600 if args.quick else 8000
    config.on_policy_collected_frames_per_batch, config.on_policy_n_envs_per_worker = 200, 1
    config.on_policy_n_minibatch_iters, config.on_policy_minibatch_size = 2, 50
    config.loggers, config.evaluation, config.create_json = [], False, False
    with TemporaryDirectory() as config.save_folder:
        experiment = Experiment(
            task=CellTask("d2d", SETTINGS),
            algorithm_config=IppoConfig.get_from_yaml(),
            model_config=ChannelModelConfig(),
            critic_model_config=MlpConfig(num_cells=[64], layer_class=torch.nn.Linear, activation_class=torch.nn.Tanh),
            seed=args.seed,
            config=config,
        )
        experiment.run()
    network = next(module for module in experiment.policy.modules() if isinstance(module, ChannelNetwork))
    report_score(network.sample, args.quick)


if __name__ == "__main__":
    main()
