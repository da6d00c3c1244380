"""The neuron task without Ray: its config, policy, evaluation and report."""

import io
import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_models.tasks.neuron import NeuronTask
from rllib_models.tasks.neuron_config import NeuronConfig
from rllib_models.training.config import find_config, parse_config, read_values, require_effect

# On the paper's observation (rate, 4 − rate, ...): a large step down below the target, and up above it.
BANG_BANG_WEIGHTS = {
    "0.weight": np.array([[0, -1, 0], [0, 1, 0]], np.float32),
    "0.bias": np.zeros(2, np.float32),
    "1.weight": np.array([[0, 0], [0, 0], [1, 0], [0, 1]], np.float32),
    "1.bias": np.zeros(4, np.float32),
}


def create_paper_task(**evaluation):
    config = {"env": {"preset": "paper"}, "network": {"hidden": [2]}, "evaluation": evaluation}
    return NeuronTask(NeuronConfig.parse(config))


POLICY = create_paper_task().load_policy(BANG_BANG_WEIGHTS)


@pytest.fixture(scope="module")
def evaluated_task():
    task = create_paper_task(start_inh_rate_hz=17.8, true_duration_s=200, baselines=["straight to 16.76 Hz"])
    return task, json.loads(json.dumps(task.evaluate(POLICY, 6), allow_nan=False))


def test_paper_config_has_published_settings():
    config = parse_config(read_values(find_config("neuron_paper")))
    dqn = config.dqn
    assert (config.env.preset, config.test_env.start_inh_rate_hz) == ("paper", (17.8, 17.8))
    assert (config.network.hidden, config.network.dueling, dqn.double_q) == ((40,) * 4, False, False)
    assert (dqn.lr, dqn.tau, dqn.warmup_steps) == (1e-3, 1e-3, 50)
    assert NeuronConfig.parse(json.loads(config.model_dump_json())) == config


def test_preset_supplies_omitted_dqn_settings():
    dqn = NeuronConfig.parse({"env": {"preset": "paper"}, "dqn": {"batch_size": 7}}).dqn
    assert dqn.batch_size == 7
    assert dqn.reward_scale < NeuronConfig().dqn.reward_scale


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"algo": "ppo"}, "algo"),
        ({"env": {"target_rate_hz": 0}}, "env.target_rate_hz"),
        ({"network": {"hidden": []}}, "network.hidden"),
        ({"dqn": {"lr": 1e30}}, "dqn.lr"),
        ({"dqn": {"gama": 0.9}}, "did you mean 'gamma'"),
        ({"dqn": {"num_envs": 1024, "rollout_steps": 1000}}, "the limit is"),
        ({"evaluation": {"baselines": ["bisect"]}}, "did you mean 'bisection'"),
        (
            {"env": {"preset": "conductance", "drift_sd": 0}},
            "env: unknown setting 'drift_sd'; did you mean 'drift_std'",
        ),
        ({"env": {"preset": "conductance", "tolerance": 0.1}}, "tolerance has no effect with preset='conductance'"),
        ({"env": {"preset": "conductance"}, "evaluation": {"baselines": ["bisection"]}}, "unknown baseline"),
        ({"env": 3}, "env: "),
        ({"evaluation": {"start_inh_rate_hz": 60}}, "evaluation: start_inh_rate_hz"),
        ({"evaluation": {"true_duration_s": 1e12}}, "evaluation: duration_s"),
    ],
)
def test_invalid_config_is_refused_by_name(values, cause):
    with pytest.raises(ValueError, match=cause):
        NeuronConfig.parse(values)


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ({"env": {"preset": "paper", "step_sizes_hz": [0.5]}}, "env.step_sizes_hz"),
        ({"env": {"preset": "conductance", "target_voltage_mv": -56}}, "env.target_voltage_mv"),
        ({"dqn": {"gamma": 0, "tau": 0.5}}, "dqn.tau"),
        ({"dqn": {"lr": 1e-4, "epsilon": 0.05, "anneal_steps": 7}}, "dqn.anneal_steps"),
    ],
)
def test_ineffective_setting_is_refused_from_user_but_opens_when_stored(values, key):
    config = parse_config({"algo": "dqn", **values})
    with pytest.raises(ValueError, match=f"{key} has no effect"):
        require_effect(config, values)
    NeuronTask(config).check_evaluation()


def test_changing_preset_over_stored_config_derives_defaults_again():
    stored = NeuronConfig.parse({"env": {"max_steps": 7}, "dqn": {"gamma": 0.9}})
    expected = NeuronConfig.parse({"env": {"max_steps": 7, "preset": "conductance"}, "dqn": {"gamma": 0.9}})
    assert NeuronConfig.parse(stored.dump_chosen_sections({"preset": "conductance"})) == expected
    assert NeuronConfig.parse(expected.dump_chosen_sections({"preset": "default"})) == stored


def test_unreachable_target_is_refused_before_training():
    config = NeuronConfig.parse({"env": {"preset": "conductance", "target_rate_hz": 400}})
    with pytest.raises(ValueError, match="target_rate_hz=400 is unreachable"):
        NeuronTask(config).check_evaluation()


def test_policy_implements_shared_protocol():
    envs = gymnasium.make_vec("d2d_env:NeuronBalance-v0", 2, preset="paper")
    policy = POLICY.on(envs)
    actions, state = policy.compute_actions([[0, 4, 1], [8, -4, -1]], policy.get_initial_state(2), None)
    assert (actions.tolist(), state) == ([3, 2], None)
    with pytest.raises(ValueError, match="has 7 observations"):
        POLICY.on(gymnasium.make("d2d_env:NeuronBalance-v0"))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(0, 10_000).filter(lambda count: count != 100), min_size=1, max_size=5))
def test_policy_selects_argmax_of_its_network(counts):
    observations = [[count / 25, 4 - count / 25, 1 - count / 100] for count in counts]
    expected = [3 if count < 100 else 2 for count in counts]
    assert POLICY(observations).tolist() == [POLICY(observation) for observation in observations] == expected


def test_policy_refuses_mismatched_shapes():
    with pytest.raises(ValueError, match="must hold 3 numbers"):
        POLICY(np.zeros(7))
    with pytest.raises(ValueError, match="finite"):
        POLICY([np.nan, 0, 0])
    with pytest.raises(ValueError, match="trained with 3 and 4"):
        POLICY.make_env(preset="default")
    with pytest.raises(ValueError, match="weights do not fit"):
        NeuronTask(NeuronConfig()).load_policy(BANG_BANG_WEIGHTS)


def test_make_env_keeps_the_settings_that_are_not_overridden():
    env = POLICY.make_env(target_rate_hz=6)
    observation, info = env.reset(seed=0, options={"inh_rate_hz": 19.5})
    assert (observation.tolist(), info["exc_rate_hz"]) == ([0, 6, 1], 4)


def test_table_by_start_ignores_fixed_initial_rate(evaluated_task):
    _, results = evaluated_task
    assert {episode["inh_rates_hz"][0] for episode in results["episodes"]} == {17.8}
    agent, direct = results["controllers"].values()
    assert agent["success_rate"] == 1
    assert direct["steps"] < 25 < agent["steps"] < 60  # 1 Hz takes about 30 large steps
    assert len(results["by_start"]) > 1
    assert sum(group["num_episodes"] for group in results["by_start"].values()) == 6


def test_paper_table_shows_true_and_observed_error(evaluated_task):
    task, results = evaluated_task
    tables = task.summarize(results).tables
    assert all(len(row) == len(table.header) for table in tables for row in table.rows)
    rates_hz = np.array([(episode["rates_hz"][-1], episode["true_rate_hz"]) for episode in results["episodes"]])
    errors = np.abs(rates_hz / 4 - 1) * 100
    shown = [[float(cell.rstrip("%")) for cell in row[-2:]] for row in tables[-1].rows]
    np.testing.assert_allclose(shown, [*errors, errors.mean(0)], atol=0.0051)


def test_single_failed_episode_gives_tables():
    task = create_paper_task(start_inh_rate_hz=40, true_duration_s=1, baselines=[])
    tables = task.summarize(task.evaluate(POLICY, 1)).tables
    assert tables[0].rows == [["DQN", "1", "100.00%", "100.00%", "0%", "100.0"]]
    assert tables[1].rows == [["DQN", "–", "–"]]


def test_balance_figures_plot_results(evaluated_task):
    task, results = evaluated_task
    metrics = {"steps": np.array([1, 2]), "episode_return": np.array([np.nan, 5]), "loss": np.array([0, 0.5])}
    figures = task.draw_figures(metrics, results, POLICY)
    for figure in figures.values():
        figure.savefig(io.BytesIO(), format="png")
    assert figures["learning_curve"].axes[0].lines[0].get_ydata()[-1] == 5
    assert list(figures["inhibitory_rate"].axes[0].lines[0].get_ydata()) == results["episodes"][0]["inh_rates_hz"]
    before_mv, after_mv = (panel.lines[0].get_ydata().mean() for panel in figures["voltage"].axes)
    assert after_mv > before_mv + 20


@pytest.mark.parametrize("name", ["neuron_conductance", "neuron_two_inputs"])
def test_conductance_report_shows_tracking_and_current_balance(name):
    values = read_values(find_config(name))
    values["env"]["max_steps"] = 12
    config = parse_config(values | {"network": {"hidden": [1]}, "evaluation": {"true_duration_s": 10}})
    assert parse_config(json.loads(config.model_dump_json())) == config
    task, env = NeuronTask(config), gymnasium.make("d2d_env:NeuronBalance-v0", **values["env"])
    shapes = {"0.weight": (1, *env.observation_space.shape), "1.weight": (env.action_space.n, 1)}
    weights = {key: np.zeros(shape) for key, shape in shapes.items()}
    holding_policy = task.load_policy(weights | {"0.bias": np.zeros(1), "1.bias": np.zeros(env.action_space.n)})
    results = json.loads(json.dumps(task.evaluate(holding_policy, 4), allow_nan=False))

    errors_hz = {key: metrics["rate_error_hz"] for key, metrics in results["controllers"].items()}
    rows = {row[0]: row for row in task.summarize(results).tables[0].rows}
    assert rows["PI"][1].startswith(f"{errors_hz['PI']:.2f} ± ")
    assert rows["PI"][-1].startswith(f"{errors_hz['DQN'] / errors_hz['PI']:.3f} ± ")
    assert errors_hz["DQN"] > errors_hz["model-based filter"]
    assert task.get_policy_metrics(results)["rate_error_hz"] == errors_hz["DQN"]

    metrics = {"steps": np.array([1, 2]), "episode_return": np.array([np.nan, 5]), "loss": np.array([0, 0.5])}
    figures, episode = task.draw_figures(metrics, results, holding_policy), results["first_episode"]["DQN"]
    assert figures.keys() <= set(task.figure_names)
    for figure in figures.values():
        figure.savefig(io.BytesIO(), format="png")
    lines = {line.get_label(): list(line.get_ydata()) for line in figures["tracking"].axes[0].lines}
    assert (lines["DQN, true"], lines["Target"]) == (episode["true_rate_hz"], episode["target_rate_hz"])
    exc_na, inh_na, _ = (line.get_ydata() for line in figures["balance"].axes[0].lines)
    voltage_mv = np.array(episode["true_voltage_mv"])  # Mean current ≈ mean conductance × mean driving force.
    np.testing.assert_allclose(exc_na, np.e * 7.1 * 0.2e-3 * -voltage_mv * episode["exc_rate_hz"], rtol=0.06)
    np.testing.assert_allclose(inh_na, np.e * 3.7 * 2e-3 * (-75 - voltage_mv) * episode["inh_rate_hz"], rtol=0.06)


@pytest.mark.parametrize(("module", "library"), [("neuron", "matplotlib"), ("neuron_config", "numba")])
def test_module_imports_no_ray_or_torch(module, library):
    code = f"import sys, rllib_models.tasks.{module}; print(sorted(sys.modules.keys() & {['torch', 'ray', library]}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
