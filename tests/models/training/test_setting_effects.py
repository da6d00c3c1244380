"""A changed setting either changes the training, or is refused by name."""

from pathlib import Path

import numpy as np
import pytest

from d2d_env.core.settings import SettingsError
from d2d_env.presets import PRESETS
from rllib_models.actors.settings import ActorSettings, CriticSettings
from rllib_models.cli import build_parser
from rllib_models.learning.settings import ACSettings, PPOSettings
from rllib_models.training.config import flatten_settings, serialize_config
from rllib_models.training.new_run import collect_changes, create_run

NETWORK = f"{Path(__file__).parents[3]}/examples/networks.py:GRU"

SCENARIOS = {
    "default": {"num_channels": 3},
    "paper": {"num_channels": 3, "num_neighbors": 2},
    "adhoc": {"square_side_m": 100},
    "multicell": {"num_base_stations": 1, "num_channels": 2},
    "highway": {"num_channels": 2},
}
BATCH = {"num_envs": 2, "rollout_slots": 4, "minibatch_slots": 4}

# A value for each setting. None stands for the opposite of the current value.
LEARNER = {"num_envs": 3, "rollout_slots": 6, "minibatch_slots": 2, "gamma": 0.2, "lr": 0.02, "entropy": 0.5}
LEARNER |= {"anneal": None, "grad_clip": 1e-3, "reward_scale": 3}
PPO = {"epochs": 2, "gae_lambda": 0.9, "clip": 1e-4, "value_weight": 9, "unroll_slots": 2, "exact": None}
PPO |= {"collision_weight": 2, "rival_weight": 0.9, "fairness": 50}
AC = {"updates": 3, "replay_slots": 9, "tau": 0.9, "critic_lr": 0.1}
ACTOR = {"kind": "mlp", "event_driven": None, "network": NETWORK, "form": None, "shared": None, "hidden": [5]}
ACTOR |= {"features": ["level", "rate"], "memory": None, "spike_penalty": 5}
EVENT = {"comparators": 7, "leaky_share": 0.5}
SPIKING = {"time_steps": 2, "coding": "probabilistic", "encoder_neurons": 3, "encoder_range": 1, "encoder_sigma": 0.4}
SPIKING |= {"encoder_charge": 0.1, "decoder_neurons": 4, "current_decay": 0.1, "voltage_decay": 0.2, "threshold": 0.3}
SPIKING |= {"surrogate": "gaussian", "surrogate_width": 0.2}
CHANGES = flatten_settings(
    {
        "ppo": LEARNER | PPO,
        "ac": LEARNER | AC,
        "actor": ACTOR | {"event": EVENT, "spiking": SPIKING},
        "critic": {"hidden": [5]},
    }
)


def create_run_from_command(command, changes=None, **options):
    args = build_parser().parse_args(["train", *command.split()])
    return create_run(args, collect_changes(args) | (changes or {}), **options)


def train_weights(task):
    """Return the weights of the actor and the critic after two iterations."""
    algorithm = task.build_algorithm()
    for progress in 0, 0.5:
        algorithm.train_iteration(progress)
    algorithm.stop()
    return algorithm.env_runner.learner.get_weights()


def test_the_changes_cover_every_setting_and_preset():
    sections = {"ppo": PPOSettings(), "ac": ACSettings(), "actor": ActorSettings(), "critic": CriticSettings()}
    assert CHANGES.keys() == flatten_settings({name: value.model_dump() for name, value in sections.items()}).keys()
    assert SCENARIOS.keys() == PRESETS.keys()


@pytest.mark.parametrize("algo", ["ppo", "ac"])
@pytest.mark.parametrize("preset", SCENARIOS)
def test_accepted_change_alters_the_trained_weights(preset, algo):
    learner = BATCH | ({"updates": 2} if algo == "ac" else {})
    env = {"preset": preset, "num_pairs": 3, **SCENARIOS[preset]}
    base = flatten_settings({"algo": algo, "env": env, algo: learner})
    base_task = create_run_from_command("", base).task
    current, base_weights = flatten_settings(base_task.config.model_dump()), train_weights(base_task)
    current["ppo.exact"] = base_task.config.exact
    assert np.array_equal(train_weights(base_task), base_weights)
    ineffective, accepted_count = [], 0
    for key, value in CHANGES.items():
        if value is None:
            value = {"flat": "per_channel", "per_channel": "flat"}.get(current[key], not current[key])
        try:
            task = create_run_from_command("", base | {key: value}).task
        except SettingsError as error:
            assert key in str(error)  # noqa: PT017
            continue
        accepted_count += 1
        if np.array_equal(train_weights(task), base_weights):
            ineffective.append(key)
    assert not ineffective
    assert accepted_count > len(LEARNER) + 5


@pytest.mark.parametrize(
    ("command", "content", "message"),
    [
        ("--algo ac --set ppo.lr=0.1", "", "ppo.lr has no effect: algo is ac"),
        ("--config short --algo ac --set ppo.lr=0.1 ac.lr=0.1", "", "ppo.lr has no effect"),
        ("--config own.yaml --algo ac", "ppo: {lr: 0.1}", "ppo.lr has no effect"),
        ("--config own.yaml", "ac: {tau: 0.5}", "ac.tau has no effect"),
        (
            "--config own.yaml",
            "format_version: 4\nppo: {exact: false, rival_weight: 0.1}",
            "rival_weight has no effect",
        ),
        ("--config own.yaml", "format_version: 4\nalgo: ac\nac: {gamma: 0, tau: 0.5}", "ac.tau has no effect"),
        ("--config own.yaml", "ppo: {toll: 1}", "unknown setting 'toll'"),
        ("--config own.yaml", "actor: {warm_start: false}", "unknown setting 'warm_start'"),
        ("--config own.yaml --seed 1", "actor: {spiking: {threshold: 0.4}}", "actor.spiking.threshold has no effect"),
        ("--config paper --actor mlp --set actor.spiking.threshold=0.4", "", "actor.spiking.threshold has no effect"),
        ("--set ppo.exact=false ppo.rival_weight=0.1", "", "ppo.rival_weight has no effect: it needs ppo.exact"),
        ("--set env.collision_penalty=0 ppo.collision_weight=1", "", "ppo.collision_weight has no effect"),
        ("--set ppo.minibatch_slots=1600 ppo.clip=0.1", "", "ppo.clip has no effect"),
        ("--algo ac --set ac.gamma=0 ac.tau=0.5", "", "ac.tau has no effect"),
        ("--set env.action_mode=factored", "", "env.action_mode has no effect"),
        ("--config own.yaml", "env: {preset: adhoc}\nranges: {speed_kmh: {log: [1, 9]}}", "ranges.speed_kmh"),
        ("--set ranges.power_range_db.uniform=[10,20]", "", "ranges.power_range_db"),
    ],
)
def test_setting_without_effect_is_refused_by_name(tmp_path, monkeypatch, command, content, message):
    monkeypatch.chdir(tmp_path)
    Path("own.yaml").write_text(content)
    with pytest.raises(SettingsError, match=message):
        create_run_from_command(command)


@pytest.mark.parametrize(
    "command",
    [
        "--config crowded --algo ac",
        "--config crowded --set ppo.exact=false",
        "--config adhoc --algo ac",
        "--config paper --actor mlp",
        "--config low_energy --actor mlp",
        "--config traffic --set env.traffic=null",
    ],
)
def test_flags_may_make_settings_of_a_shipped_config_inapplicable(tmp_path, command):
    config = create_run_from_command(command).task.config
    (stored := tmp_path / "config.yaml").write_bytes(serialize_config(config))
    assert create_run_from_command(f"--config {stored}").task.config == config


@pytest.mark.parametrize("flags", ["--algo ac", "--set ppo.exact=false"])
@pytest.mark.parametrize(("version", "exact"), [(3, "false"), (4, "true")])
def test_stored_config_serves_other_flags_and_repeats_their_run(tmp_path, flags, version, exact):
    (stored := tmp_path / "config.yaml").write_text(
        f"format_version: {version}\nppo: {{exact: {exact}, rival_weight: 0.1, lr: 0.1}}\nac: {{lr: 0.2}}"
    )
    config = create_run_from_command(f"--config {stored} {flags}").task.config
    assert (config.ppo.lr, config.ac.lr) == (0.1, 0.2)
    stored.write_bytes(serialize_config(config))
    assert create_run_from_command(f"--config {stored}").task.config == config


@pytest.mark.parametrize(("algo", "expected_lr"), [("ppo", 1e-2), ("ac", 1e-3)])
def test_settings_with_both_sections_serve_both_algorithms(tmp_path, algo, expected_lr):
    (file := tmp_path / "both.yaml").write_text("ppo: {lr: 1e-2}\nac: {lr: 1e-3}")
    runs = [create_run_from_command(f"--algo {algo} --config {name}") for name in ("paper", file)]
    runs.append(create_run_from_command(f"--algo {algo} --set ppo.lr=1e-2 ac.lr=1e-3", varies_algo=True))
    assert [run.task.config.learner.lr for run in runs] == [expected_lr] * 3
