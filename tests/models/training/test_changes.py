"""Settings changed over a stored run: they apply in full, and what is printed says so."""

import signal
from pathlib import Path

import pytest
from untrained import make_untrained_run

from d2d_env.metrics import evaluate
from d2d_env.scenario import PRESETS, Scenario
from rllib_models import load_policy
from rllib_models.cli import build_parser, main
from rllib_models.tasks.d2d import D2DTask
from rllib_models.training.config import (
    apply_changes,
    build_task,
    find_config,
    read_values,
    read_with_changes,
    serialize_config,
)
from rllib_models.training.new_run import collect_changes, create_run

SMALL = {"num_channels": 3, "num_pairs": 2, "max_cycles": 3}
SITE = "role,id,x_m,y_m\nbs,0,0,0\ncu,0,90,0\ncu,1,-200,50\ntx,0,0,80\nrx,0,10,80\n"


@pytest.fixture(autouse=True)
def create_site_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("site.csv").write_text(SITE)
    Path("other.csv").write_text(SITE + "tx,1,300,80\nrx,1,300,60\n")


def override_stored_config(values, changes):
    Path("config.yaml").write_bytes(serialize_config(build_task(values).config))
    return build_task(read_with_changes(Path("config.yaml"), changes)).config


@pytest.mark.parametrize("old", PRESETS)
@pytest.mark.parametrize("new", PRESETS)
def test_preset_over_a_stored_config_equals_a_new_run_of_that_preset(old, new):
    assert (
        override_stored_config({"env": {"preset": old}}, {"env.preset": new})
        == build_task({"env": {"preset": new}}).config
    )


@pytest.mark.parametrize(
    ("values", "changes"),
    [
        (
            {"env": {"shadowing_db": 4}, "actor": {"hidden": [5]}, "seed": 3},
            {"env.preset": "paper", "env.reward": "marginal"},
        ),
        ({}, {"env.positions": "site.csv"}),
        ({"env": {"positions": "site.csv"}}, {"env.positions": "other.csv"}),
        ({}, {"env.observation": "paper"}),
        ({}, {"actor.kind": "mlp"}),
        ({"env": {"d2d_pathloss": {"model": "log-distance", "exponent": 3}}}, {"env.d2d_pathloss.reference_m": 2}),
        ({"algo": "dqn", "env": {"max_steps": 7}, "dqn": {"gamma": 0.9}}, {"env.preset": "paper"}),
        ({"algo": "dqn", "env": {"preset": "paper"}}, {"env.preset": "default"}),
    ],
)
def test_change_over_a_stored_config_equals_that_change_to_the_original_command(values, changes):
    assert override_stored_config(values, changes) == build_task(apply_changes(values, changes)).config


def test_user_config_keeps_its_explicit_settings():
    Path("own.yaml").write_text("env: {num_neighbors: 3}\nactor: {hidden: [16]}")
    config = build_task(read_with_changes(Path("own.yaml"), {"env.preset": "paper", "actor.kind": "mlp"})).config
    assert (config.env.observation, config.env.num_neighbors, config.actor.hidden) == ("paper", 3, (16,))


@pytest.mark.parametrize(
    ("header", "carrier_ghz", "extrapolates"),
    [
        ("format_version: 1", 1.39, True),
        ("format_version: 1", 28, True),
        ("format_version: 1", 2.8, False),
        ("", 28, False),
    ],
)
def test_only_format_1_extrapolates_to_an_out_of_range_carrier(header, carrier_ghz, extrapolates):
    Path("c.yaml").write_text(
        f"{header}\nenv: {{carrier_ghz: {carrier_ghz}, bs_pathloss: default, d2d_pathloss: log-distance}}"
    )
    env = read_values(Path("c.yaml"))["env"]
    assert env["bs_pathloss"] == ({"model": "default", "extrapolate": True} if extrapolates else "default")
    assert env["d2d_pathloss"] == "log-distance"


@pytest.mark.parametrize("header", ["format_version: 1", "format_version: 2"])
def test_formats_1_and_2_drop_removed_settings_and_keep_their_actor(header):
    Path("c.yaml").write_text(f"{header}\nactor: {{warm_start: false}}\nppo: {{toll: 1, lr: 0.123}}\nac: {{toll: 0}}")
    config = build_task(read_values(Path("c.yaml"))).config
    assert config.ppo.lr == 0.123
    assert [config.actor.event_driven, config.actor.memory, config.exact] == [False] * 3
    assert config.actor.features == "decibels"


def test_large_run_of_format_1_is_within_the_limits():
    Path("c.yaml").write_text("format_version: 1\nenv: {num_pairs: 500, num_channels: 500}\nppo: {num_envs: 16}")
    assert build_task(read_values(Path("c.yaml"))).config.env.num_pairs == 500


def test_format_3_drops_settings_without_effect_and_format_4_refuses_them():
    settings = "env: {preset: adhoc, speed_kmh: 9}\nactor: {kind: mlp, spiking: {threshold: 0.4}}"
    Path("old.yaml").write_text(f"format_version: 3\n{settings}")
    expected = build_task({"env": {"preset": "adhoc"}, "actor": {"kind": "mlp"}}).config
    assert build_task(read_values(Path("old.yaml"))).config == expected
    for header in "", "format_version: 4":
        Path("new.yaml").write_text(f"{header}\n{settings}")
        with pytest.raises(ValueError, match="speed_kmh"):
            build_task(read_with_changes(Path("new.yaml"), {"seed": 1}))


@pytest.mark.parametrize(("version", "interpolates"), [(3, True), (4, False)])
def test_only_earlier_formats_interpolate_across_every_gap(version, interpolates):
    rows = [f"{t + 5000 * (t > 9)},{name},{t},{10 * name}" for t in range(20) for name in range(3)]
    Path("tracks.csv").write_text("\n".join(["time_s,id,x_m,y_m", *rows]))
    Path("c.yaml").write_text(f"format_version: {version}\nenv: {{tracks: tracks.csv, num_pairs: 1, num_channels: 1}}")
    assert ((build_task(read_values(Path("c.yaml"))).config.env.max_gap_s or 0) > 5000) == interpolates


@pytest.mark.parametrize("name", ["adhoc", "low_energy"])
def test_fine_tuning_takes_the_config_files_settings_and_the_runs_actor(name):
    args = build_parser().parse_args(
        ["train", "--from=builtin:general", "--config", name, "--set", "actor.spike_penalty=2"]
    )
    config, file_config = (
        create_run(args, collect_changes(args)).task.config,
        build_task(read_values(find_config(name))).config,
    )
    assert (config.env, config.ppo, config.ranges, config.mean_field) == (file_config.env, file_config.ppo, {}, True)
    assert config.actor == load_policy("builtin:general").actor.settings.model_copy(update={"spike_penalty": 2})


def test_builtin_policy_is_read_only(tmp_path, monkeypatch, capsys):
    run_directory = make_untrained_run(tmp_path / "shipped/mine", SMALL)
    monkeypatch.setattr("rllib_models.training.run_directory._BUILTIN_DIRECTORY", run_directory.parent)
    before = sorted(run_directory.iterdir())
    assert load_policy("builtin:mine").scenario == load_policy(run_directory).scenario
    assert main(["evaluate", "builtin:mine", "--episodes=1"]) == 0
    errors = {f"{words} builtin:mine": "--from" for words in ("train --resume", "train --out", "sweep --out")}
    errors |= {"evaluate builtin:min": "builtin:mine", "evaluate builtin:../shipped/mine": "is shipped"}
    for command, cause in errors.items():
        assert main(command.split()) == 1
        assert cause in capsys.readouterr().err
    assert sorted(run_directory.iterdir()) == before


@pytest.mark.parametrize(
    ("env", "changes", "expected"),
    [
        ({}, "", ["unseen topologies"]),
        ({"action_mode": "factored", "topology_seed": 1}, "env.num_pairs=2", ["the training layout"]),
        (
            {},
            "env.positions=site.csv",
            ["one fixed layout", "positions={", "num_pairs=1 (2 in", "num_channels=2 (3 in"],
        ),
        ({"topology_seed": 1}, "env.topology_seed=2", ["one fixed layout", "topology_seed=2 (1 in training)"]),
        ({"topology_seed": 1}, "env.topology_seed=null", ["unseen topologies", "topology_seed=null (1 in training)"]),
    ],
)
def test_the_heading_names_what_differs_from_training(capsys, env, changes, expected):
    make_untrained_run(Path("run"), SMALL | env, kind="mlp")
    assert main(["evaluate", "run", "--episodes=2", *(["--set", changes] if changes else [])]) == 0
    heading = " ".join(capsys.readouterr().out.partition("Gain")[0].split())
    assert [text for text in expected if text not in heading] == []
    assert heading.count("in training)") == len(expected) - 1


def test_evaluation_limit_is_checked_before_training():
    at_limit = {"env": SMALL | {"max_cycles": 10**8}, "eval_episodes": 1}
    build_task(at_limit).check_evaluation()
    with pytest.raises(ValueError, match="the limit is"):
        build_task(apply_changes(at_limit, {"env.max_cycles": 10**8 + 1})).check_evaluation()
    with pytest.raises(ValueError, match="an evaluation needs"):
        evaluate({}, Scenario(max_cycles=10**8 + 1), 1)


def test_a_reward_that_fails_only_in_the_evaluation_is_refused_before_training(capsys):
    Path("own.py").write_text("def reward(slot, scenario): return slot.rate[:16]")  # Training has 16 cells.
    assert main(["train", "--steps=1", "--out=run", "--set", "env.reward=own.py:reward"]) == 1
    assert "must return shape" in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.parametrize("name", ["x.mp4", "x", "x.gif.png"])
def test_render_refuses_a_file_suffix_other_than_gif(capsys, name):
    assert main(["render", "--slots=1", "--out", name]) == 1
    assert ".gif" in capsys.readouterr().err
    assert not Path(name).exists()


def test_interrupt_wrapped_by_a_library_exits_with_130(monkeypatch, capsys):
    def wrap_interrupt_like_numba(*args):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as interrupt:
            raise SystemError("returned a result with an exception set") from interrupt

    monkeypatch.setattr(D2DTask, "evaluate", wrap_interrupt_like_numba)
    assert main(["evaluate", str(make_untrained_run(Path("run"), SMALL))]) == 130
    assert capsys.readouterr().err == ""
