"""PPO on the batched worker."""

import random

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.evaluation.postprocessing import compute_advantages
from ray.rllib.execution.rollout_ops import standardize_fields
from ray.rllib.execution.train_ops import train_one_step
from ray.rllib.policy.sample_batch import SampleBatch
from tiny_runs import build_tiny_task, measure_lead, measure_lead_over_random, open_algorithm, train_task

from d2d_env.metrics import TEST_SEED, run_episodes
from rllib_models import load_policy
from rllib_models.algorithms.batched import build_rllib_config
from rllib_models.algorithms.model_v2 import D2DModel
from rllib_models.energy import measure_energy
from rllib_models.learning.advantages import Moments
from rllib_models.training.config import build_task
from rllib_models.training.metrics_log import read_metrics

PLAIN = {"ppo.exact": False, "actor.memory": False}  # Like RLlib's PPO.


@pytest.mark.parametrize(("shared", "penalty"), [(True, 0), (False, 0.3)])
def test_iteration_matches_rllib_ppo_on_the_registered_model(shared, penalty):
    changes = PLAIN | {"mean_field": True, "actor.shared": shared, "actor.spike_penalty": penalty, "seed": 5}
    changes |= {"ppo.epochs": 2, "ppo.minibatch_slots": 130, "ppo.clip": 0.02, "ppo.grad_clip": 0.3}
    config = build_tiny_task(changes).config
    stock = build_rllib_config(config).training(
        minibatch_size=130,
        num_epochs=2,
        clip_param=0.02,
        grad_clip=0.3,
        entropy_coeff=config.ppo.entropy,
        vf_loss_coeff=config.ppo.value_weight,
        vf_clip_param=float("inf"),
        use_kl_loss=False,
    )
    stock = stock.build_algo()
    with open_algorithm(changes) as ours:
        before = {name: values.copy() for name, values in ours.get_policy().get_weights().items()}
        row = ours.train_iteration(0)
        columns = {name: values.flatten(0, 1).numpy() for name, values in ours.env_runner.learner.columns.items()}
        columns["obs"] = ours.env_runner.learner.rollout.obs.flatten(0, 1).numpy()
        batch = SampleBatch(columns, action_logp=columns["logp"], action_dist_inputs=np.zeros((320, 3, 0), "f"))
        np.random.seed([5, 0])  # noqa: NPY002
        random.seed("5 0")
        stock_results = train_one_step(stock, standardize_fields(batch, ["advantages"]))
    stock.stop()
    assert row["policy_loss"] == pytest.approx(
        stock_results["default_policy"]["learner_stats"]["policy_loss"], abs=1e-5
    )
    assert isinstance(ours, PPO)
    assert type(ours.get_policy().model) is D2DModel
    actual, expected = (algorithm.get_policy().get_weights() for algorithm in (ours, stock))
    assert all(np.abs(actual[name] - before[name]).max() > 1e-3 for name in before if "decay" not in name)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_gae_matches_rllib_across_a_truncation():
    with open_algorithm(PLAIN | {"ppo.num_envs": 2, "ppo.rollout_slots": 27, "ppo.gamma": 0.9}) as algorithm:
        model, learner = algorithm.get_policy().model, algorithm.env_runner.learner
        rollout = algorithm.env_runner.sampler.collect_rollout(model.actor, 0)[0]
    learner.prepare_batch(rollout, 0)

    def predict_values(obs):
        model({"obs": obs.clone()})
        return model.value_function().detach().numpy()

    for segment in slice(0, 20), slice(20, 27):
        for cell, pair in np.ndindex(2, 3):
            rewards, predicted = (
                rollout.rewards[segment, cell, pair].numpy(),
                predict_values(rollout.obs[segment, cell])[:, pair],
            )
            bootstrap = predict_values(rollout.last_obs[segment.stop - 1])[cell, pair]
            batch = SampleBatch(rewards=rewards, vf_preds=predicted)
            expected = compute_advantages(batch, bootstrap, 0.9, learner.settings.gae_lambda)
            for key in "advantages", "value_targets":
                assert learner.columns[key][segment, cell, pair].numpy() == pytest.approx(expected[key], abs=1e-5)


@pytest.mark.parametrize("exact", [True, False])
def test_approx_kl_and_clipfrac_match_known_probability_ratios(exact):
    with open_algorithm({"ppo.exact": exact, "ppo.clip": 0.2}) as algorithm:
        algorithm.env_runner.collect_rollout(None, 0, 0)
        learner = algorithm.env_runner.learner
    rows, ratios = learner.get_minibatch(0), [0.5, 1.1, 1.3]  # One for each pair.
    loss = learner.compute_loss(rows | {"logp": rows["logp"] - torch.tensor(ratios).log()}, Moments(), 0)
    assert loss.clipfrac.item() == pytest.approx(2 / 3)
    assert loss.approx_kl.item() == pytest.approx(np.mean([r - 1 - np.log(r) for r in ratios]), abs=1e-4)


@pytest.mark.parametrize("algo", ["ppo", "ac"])
def test_seed_reproduces_weights_after_resume(tmp_path, algo):
    def train_weights(name, seed, **hooks):
        task = build_tiny_task({"algo": algo, "steps": 1920, "seed": seed})
        return np.concatenate(
            [w.ravel() for _, w in sorted(train_task(tmp_path / name, task, **hooks).read_weights().items())]
        )

    uninterrupted, rows = train_weights("uninterrupted", 1), []
    assert not np.array_equal(
        train_weights("parts", 1, on_row=rows.append, should_stop=lambda: len(rows) == 3), uninterrupted
    )
    assert np.array_equal(train_weights("parts", 1), uninterrupted)
    assert np.array_equal(*(read_metrics(tmp_path / name)["loss"] for name in ("parts", "uninterrupted")))
    assert not np.array_equal(train_weights("other", 2), uninterrupted)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train_task(tmp_path_factory.mktemp("run"), build_tiny_task({"mean_field": True, "steps": 25_000})).path


def test_the_spiking_actor_and_its_critic_learn(trained):
    assert measure_lead_over_random(load_policy(trained)) > 0.5
    assert measure_lead("keep", load_policy(trained)) > 0
    assert read_metrics(trained)["explained_variance"][-5:].mean() > 0.5


def test_short_training_beats_keep_on_the_default_cell(tmp_path):
    task = build_task({"mean_field": True, "steps": 16_000})
    assert measure_lead("keep", train_task(tmp_path, task).load()[1]) > 0


def test_the_critic_learns_the_large_rewards_of_the_paper(tmp_path):
    task = build_tiny_task({"env.reward": "paper", "env.num_channels": 30, "actor.kind": "mlp", "steps": 15_000})
    assert read_metrics(train_task(tmp_path, task).path)["explained_variance"][-5:].mean() > 0.3


def test_pettingzoo_and_batched_gains_are_equal(trained):
    policy = load_policy(trained)
    policy.greedy = True
    for seed in range(TEST_SEED, TEST_SEED + 3):
        env, gains = policy.make_env(), []
        obs = env.reset(seed=seed)[0]
        while env.agents:
            obs = env.step(policy(obs))[0]
            gains.append(env.unwrapped.radio.last.gain[0])
        assert gains == run_episodes(policy.contender(), policy.scenario, [seed])[0, :, 0].tolist()


def test_policy_generalises_to_other_scenarios(trained):
    policy = load_policy(trained)
    envs = policy.make_env(num_channels=12, num_pairs=7, num_power_levels=9), policy.make_env()
    for env in envs:
        actions = policy.on(env)(env.reset(seed=0)[0])
        assert all(env.action_space(agent).contains(actions[agent]) for agent in env.agents)
    assert measure_lead_over_random(policy.on(envs[0].unwrapped.scenario)) > 0.3


@pytest.mark.parametrize(
    "env",
    [
        {"access": "sharing", "num_pairs": 7, "num_neighbors": 3},
        {"mobility": True, "speed_kmh": 10, "frequency_selective": True, "action_mode": "factored"},
        {"bs_pathloss": "log-distance", "d2d_pathloss": "winner2-b1", "allow_silence": False},
    ],
    ids=["sharing", "mobile", "propagation"],
)
def test_each_scenario_type_trains(tmp_path, env):
    task = build_tiny_task({"mean_field": True, "steps": 8000} | {f"env.{key}": value for key, value in env.items()})
    assert measure_lead_over_random(train_task(tmp_path, task).load()[1]) > 0.2


def test_training_raises_the_power_of_weak_links(trained):
    policy = load_policy(trained)

    def measure_mean_power(distance_m):
        env = policy.make_env(
            num_pairs=200,
            num_power_levels=30,
            min_pair_distance_m=distance_m,
            max_pair_distance_m=distance_m + 1,
            allow_silence=False,
        )
        return np.mean([1 + action % 30 for action in policy.on(env)(env.reset(seed=0)[0]).values()])

    assert measure_mean_power(80) > 1.5 * measure_mean_power(10)


@pytest.mark.parametrize("event_driven", [True, False])
def test_the_spike_penalty_lowers_the_firing(tmp_path, event_driven):
    def count_spikes(penalty):
        task = build_tiny_task({"steps": 5000, "actor.spike_penalty": penalty, "actor.event_driven": event_driven})
        actor = (policy := train_task(tmp_path / str(penalty), task).load()[1]).actor
        if event_driven:
            return measure_energy(policy)["firing_rates"]["hidden 1"]
        actor(torch.from_numpy(np.array(list(policy.make_env().reset(seed=0)[0].values()))))
        return actor.network.spike_counts.sum()

    assert count_spikes(3) < 0.7 * count_spikes(0)


@pytest.mark.usefixtures("ray_session")
@pytest.mark.parametrize("stack", ["model_v2", "model_v2_compact", "rl_module"])
def test_both_adapters_learn_through_rllibs_pettingzoo_adapter(stack):
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
    from ray.tune import register_env

    from d2d_env import MeanActionWrapper, d2d_v0
    from rllib_models.algorithms.internals import WithoutLogdir
    from rllib_models.algorithms.model_v2 import DISTRIBUTION_NAME, MODEL_NAME, register_model
    from rllib_models.algorithms.rl_module import D2DModule

    register_model()
    task = build_tiny_task({"mean_field": True})
    model = {"env": dict(task.config.env)}
    register_env("d2d", lambda settings: ParallelPettingZooEnv(MeanActionWrapper(d2d_v0.parallel_env(**settings))))
    config = (
        PPOConfig(type("Stock", (WithoutLogdir, PPO), {}))
        .environment("d2d", env_config=model["env"])
        .env_runners(num_env_runners=0, num_envs_per_env_runner=10)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *args, **kwargs: "shared")
        .training(train_batch_size=400, minibatch_size=200, num_epochs=3, lr=0.01, gamma=0.3, kl_coeff=0.01)
        .debugging(seed=0, log_level="ERROR")
    )
    if stack == "rl_module":
        config.rl_module(rl_module_spec=RLModuleSpec(D2DModule, model_config=model))
    else:
        compact = DISTRIBUTION_NAME if stack == "model_v2_compact" else None
        config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        config.training(model={"custom_model": MODEL_NAME, "custom_model_config": model, "custom_action_dist": compact})
    algorithm = config.build_algo()
    for _ in range(8):
        algorithm.train()
    actor = (algorithm.get_module("shared") if stack == "rl_module" else algorithm.get_policy("shared").model).actor
    algorithm.stop()
    assert measure_lead_over_random(task.load_policy(actor.state_dict())) > 0.15
