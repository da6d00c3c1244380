"""DQN beside stock RLlib's, on a small and a large case, on one thread: python benchmarks/neuron_dqn.py

Both have the same env, network, batch size and gradient steps per env step. Stock RLlib has its uniform buffer, which
is faster than its default, the prioritised one. The last column is the env alone, which bounds what can be gained.
"""

from collections.abc import Callable
from typing import Any

from timing import describe_machine, print_table, time_interleaved

from d2d_env.neuron import NeuronBalanceEnv
from rllib_models.tasks.neuron import NeuronTask
from rllib_models.tasks.neuron_config import NeuronConfig
from rllib_models.training.cluster import ray_session

STEPS = 256
CASES: dict[str, dict[str, Any]] = {
    "Small: 2×64, batch 128, 16 envs": {"network": {}, "dqn": {}},
    "Large: 2×256, batch 1,024, 64 envs": {
        "network": {"hidden": [256, 256]},
        "dqn": {"num_envs": 64, "rollout_steps": 4, "batch_size": 1024, "updates_per_step": 1 / 16},
    },
}


def build_stock_algorithm(ours: Any) -> Any:
    from ray.rllib.algorithms.dqn import DQN

    from rllib_models.algorithms.internals import WithoutLogdir

    config = ours.config.copy(copy_frozen=False)
    config.replay_buffer_config = {"type": "EpisodeReplayBuffer", "capacity": ours.replay.capacity}
    return type("StockDQN", (WithoutLogdir, DQN), {})(config)


def make_env_episode() -> Callable[[], None]:
    env = NeuronBalanceEnv(max_steps=STEPS)

    def run_episode() -> None:
        env.reset()
        for _ in range(STEPS):
            env.step(0)

    return run_episode


def time_case(name: str, network: dict[str, Any], dqn: dict[str, Any]) -> tuple[object, ...]:
    dqn = {**dqn, "steps_per_iteration": STEPS, "warmup_steps": 0}
    ours = NeuronTask(NeuronConfig.parse({"network": network, "dqn": dqn})).build_algorithm()
    stock = build_stock_algorithm(ours)
    timings = time_interleaved(
        {"ours": ours.train, "stock": stock.train, "env": make_env_episode()}, repeats=5, sample_s=0
    )
    replayed_counts = {
        algorithm.train()["learners"]["default_policy"]["num_module_steps_trained"] for algorithm in (ours, stock)
    }
    if len(replayed_counts) != 1:
        raise RuntimeError(f"the two replayed different numbers of transitions: {replayed_counts}")
    step = {key: timing.divide_by(STEPS) for key, timing in timings.items()}
    return name, step["ours"], step["stock"], f"{step['stock'].compute_ratio(step['ours']):.1f}×", step["env"]


def main() -> None:
    with ray_session(None, 0):
        rows = [time_case(name, **settings) for name, settings in CASES.items()]
    print(f"DQN on the neuron task, per env step, learning included. {describe_machine()}.\n")
    print_table(["Case", "Ours", "Stock RLlib", "Speed over stock", "Env alone"], rows)


if __name__ == "__main__":
    main()
