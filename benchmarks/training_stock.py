"""PPO beside stock RLlib, each on one thread: python benchmarks/training_stock.py

Both sides have the same env, networks, action distribution, batch, minibatch and epochs. Each side gathers that batch
from the number of envs that suits it best, and stock RLlib runs on the faster of its two API stacks. Both run plain
PPO without memory, since stock RLlib has neither the exact gradient nor the pairs' filter state.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from timing import Timing, describe_machine, print_table, time_interleaved

from d2d_env import MeanActionWrapper, d2d_v0
from rllib_models.algorithms.config import D2DConfig
from rllib_models.training.cluster import ray_session
from rllib_models.training.config import apply_changes, build_task

PLAIN = {"mean_field": True, "actor": {"memory": False}, "ppo": {"exact": False}}
FLAT_MLP = {"actor.kind": "mlp", "actor.form": "flat", "actor.hidden": [64, 64], "critic.hidden": [64, 64]}
OWN_NETWORKS = {
    "env.preset": "paper",
    "ppo.num_envs": 1,
    "ppo.rollout_slots": 25,
    "ppo.epochs": 3,
    "actor.hidden": [32],
}


def build_stock_iteration(config: D2DConfig, new_stack: bool, num_envs: int) -> Callable[[], object]:
    """One iteration of unchanged RLlib. A shared spiking actor is rebuilt from snnTorch."""
    from peer_networks import PeerEventNetwork
    from ray.rllib.algorithms.ppo import PPO, PPOConfig
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
    from ray.tune import register_env

    from rllib_models.algorithms.internals import WithoutLogdir
    from rllib_models.algorithms.model_v2 import DISTRIBUTION_NAME, MODEL_NAME
    from rllib_models.algorithms.rl_module import D2DModule

    ppo, actor, pairs = config.ppo, config.actor, config.env.num_pairs

    class OneSlot(PeerEventNetwork):
        def forward(self, x: torch.Tensor, state: None = None, mask: None = None) -> tuple[torch.Tensor, None]:
            return super().forward(x.transpose(0, 1)).transpose(0, 1), None

    class Module(D2DModule):
        def setup(self) -> None:
            super().setup()
            if actor.event_driven:
                self.actor.network = OneSlot("snnTorch", len(actor.features), 2, *actor.hidden, actor.event.comparators)

    per_policy = actor.model_copy(update={"shared": True})  # RLlib gives each pair its own policy instead.
    model: dict[str, Any] = {"env": dict(config.env), "actor": per_policy, "critic": config.critic}
    register_env("d2d", lambda settings: ParallelPettingZooEnv(MeanActionWrapper(d2d_v0.parallel_env(**settings))))
    slots, map_policy = ppo.num_envs * ppo.rollout_slots, lambda agent, *_, **__: "pair_0" if actor.shared else agent
    rllib = (
        PPOConfig(type("Stock", (WithoutLogdir, PPO), {}))
        .environment("d2d", env_config=model["env"])
        .env_runners(num_env_runners=0, num_envs_per_env_runner=num_envs)
        .multi_agent(policies={map_policy(f"pair_{j}") for j in range(pairs)}, policy_mapping_fn=map_policy)
        .training(train_batch_size=slots, num_epochs=ppo.epochs, use_kl_loss=False, grad_clip=ppo.grad_clip)
        .training(minibatch_size=min(slots, ppo.minibatch_slots) * (pairs if actor.shared else 1))
        .debugging(log_level="ERROR", log_sys_usage=False)
    )
    if new_stack:
        return rllib.rl_module(rl_module_spec=RLModuleSpec(Module, model_config=model)).build_algo().train
    rllib.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    rllib.training(
        model={"custom_model": MODEL_NAME, "custom_model_config": model, "custom_action_dist": DISTRIBUTION_NAME}
    )
    return rllib.build_algo().train


def compare_with_stock(name: str, changes: dict[str, Any], peers: list[tuple[bool, int]]) -> list[object]:
    values = apply_changes(PLAIN, changes)
    config = build_task(values).config
    slots = config.ppo.num_envs * config.ppo.rollout_slots
    cases: dict[Any, Callable] = {peer: build_stock_iteration(config, *peer) for peer in peers}
    for num_envs in (counts := {count for _, count in peers}):
        task = build_task(apply_changes(values, {"ppo.num_envs": num_envs, "ppo.rollout_slots": slots // num_envs}))
        cases[num_envs] = partial(task.build_algorithm().train_iteration, 0)
    times = time_interleaved(cases, repeats=5, sample_s=0)
    best, ours = (min(keys, key=lambda key: times[key].median_s) for keys in (peers, counts))

    def format_rate(timing: Timing) -> str:
        return f"{slots * config.env.num_pairs / timing.median_s:,.0f} ± {timing.spread:.0%}"

    setting = f"{ours}; {best[1]}, {'newer' if best[0] else 'older'} stack"
    return [
        name,
        format_rate(times[ours]),
        format_rate(times[best]),
        setting,
        f"{times[best].compute_ratio(times[ours]):.1f}×",
    ]


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", ".*already in registry")
    with ray_session(None, 0):
        rows = [
            compare_with_stock("Flat 64×64 MLP", FLAT_MLP, [(True, 16), (True, 64), (False, 16)]),
            compare_with_stock("Default spiking actor; the peer's is snnTorch", {}, [(True, 16), (True, 64)]),
            *(
                compare_with_stock(
                    f"A spiking network for each of {j} pairs",
                    OWN_NETWORKS | {"env.num_pairs": j},
                    [(True, 1), (False, 1)],
                )
                for j in (10, 30)
            ),
        ]
    print(describe_machine(), "\n")
    print_table(["PPO, decisions per second", "d2d-env", "Stock RLlib", "Best envs: ours; stock's", "Ratio"], rows)
