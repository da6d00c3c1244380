"""Parsing of config files and flags, and errors for damaged run directories."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from untrained import make_untrained_run

from d2d_env.core.settings import SettingsError
from rllib_models import load_policy
from rllib_models.cli import main
from rllib_models.training.config import build_task, find_config, read_values, serialize_config

ROOT = Path(__file__).parents[3]
CLEAN = "mean_field: true\nenv:\n  num_pairs: 7\nppo:\n  lr: 0.001\n"


def parse_text(tmp_path, content):
    (file := tmp_path / "config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return build_task(read_values(file)).config


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("true", "yes"),
        CLEAN.replace("7", "'7'  # pairs"),
        f"---\n{CLEAN}\nactor:\n  # nothing yet\nsteps: {build_task({}).config.steps:_}\n",
    ],
)
def test_yaml_variants_give_the_same_config(tmp_path, text):
    assert parse_text(tmp_path, text) == parse_text(tmp_path, CLEAN) != build_task({}).config


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "mean_field: false\n", "line 6.*duplicate key"),
        (CLEAN.replace("  lr", "\tlr"), "line 5"),
        (CLEAN.replace("0.001", "0,001"), "ppo.lr"),
        ("", "must hold settings"),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
        (b"# caf\xe9\n" + CLEAN.encode(), "config.yaml"),
        ("a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "more than"),
        ("#" * 5_000_000, "larger than the limit"),
    ],
    ids=range(8),
)
def test_a_bad_file_names_the_cause(tmp_path, content, message):
    with pytest.raises(SettingsError, match=message):
        parse_text(tmp_path, content)


@pytest.mark.parametrize("file", sorted(ROOT.glob("rllib_models/configs/*.yaml")), ids=lambda file: file.stem)
def test_every_shipped_config_loads_by_name_and_round_trips(tmp_path, file):
    assert find_config(file.stem) == file
    config = build_task(read_values(file)).config
    assert parse_text(tmp_path, serialize_config(config)) == config


def test_a_stored_config_holds_the_positions_and_not_their_file(tmp_path):
    (file := tmp_path / "cell.csv").write_text("role,id,x_m,y_m\nbs,0,0,0\ncu,0,90,0\ntx,0,0,80\nrx,0,10,80\n")
    config = build_task({"env": {"positions": str(file)}}).config
    file.unlink()
    assert parse_text(tmp_path, serialize_config(config)) == config


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--set env.num_pair=3", "did you mean 'num_pairs'"),
        ("--set pop.lr=1", "did you mean 'ppo'"),
        ("--set env.num_pairs", "KEY=VALUE"),
        ("--set env.num_pairs=1e9", "env.num_pairs"),
        ("--set ppo.num_envs=100000 ppo.rollout_slots=100000", "the limit is"),
        ("--algo ac --set ac.replay_slots=100000000", "the limit is"),
        ("--set actor.hidden=[4096,4096,4096] actor.shared=false", "the limit is"),
        ("--set env.preset=paper actor.form=per_channel", "actor.form=flat"),
        ("--set ppo.lr=.nan", "ppo.lr"),
        ("--steps 0", "steps"),
        ("--set env.max_cycles=1000000", "eval_episodes × env.max_cycles = 200,000,000"),
        ("--algo dqn --set env.max_inh_rate_hz=16 env.start_inh_rate_hz=15", "cannot run the baseline 'straight to"),
        ("--set steps=null", "steps or minutes"),
        ("--algo dqn --mean-field", "mean_field"),
        ("--algo dqn --set env.num_pairs=4", "dqn trains the neuron task"),
        ("--set env.num_inh=4", "env.num_inh is a setting of the neuron task"),
        ("--num-env-runners 1 --set num_gpus=1", "leave the GPU idle"),
        ("--config crowdd", "did you mean 'crowded'"),
        ("--num-env-runners 4000", "a CPU each"),
        ("--address nonsense", "HOST:PORT"),
        ("--resume nowhere", "not a run directory"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, args, message):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *args.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size]


def test_new_run_refuses_a_nonempty_directory(tmp_path, capsys):
    run = make_untrained_run(tmp_path / "run")
    before = {file: file.read_bytes() for file in run.glob("[!.]*")}
    assert main(["train", "--out", str(run)]) == 1
    for change in "--set=env.num_pairs=3", "--seed=5", "--num-env-runners=4000":
        assert main(["train", "--resume", str(run), change]) == 1
    errors = capsys.readouterr().err
    assert all(cause in errors for cause in ("is not empty", "cannot change env", "cannot change seed"))
    assert {file: file.read_bytes() for file in run.glob("[!.]*")} == before


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights.safetensors", lambda data: data[:-9], "weights.safetensors is damaged"),
        ("weights.safetensors", lambda data: b"", "weights.safetensors is damaged"),
        ("config.yaml", lambda data: data.replace(b"format_version: 4", b"format_version: 5"), "upgrade d2d-env"),
        ("config.yaml", lambda data: data.replace(b"kind: spiking", b"kind: mlp"), "actor.kind=mlp (spiking in"),
        ("config.yaml", lambda data: data.replace(b"num_pairs: 10", b"num_pairs: 3"), "env.num_pairs=3 (10 in"),
    ],
)
def test_a_damaged_run_gives_one_line(tmp_path, capsys, name, damage, message):
    file = make_untrained_run(tmp_path / "run") / name
    file.write_bytes(damage(file.read_bytes()))
    assert main(["evaluate", str(file.parent)]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("command", ["evaluate --episodes 2", "render --slots 2", "export --out x.nir"])
def test_reading_a_run_executes_nothing_from_it_unless_allowed(tmp_path, monkeypatch, capsys, command):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text("open('imported', 'w')\ndef reward(slot, scenario): return slot.rate")
    run = make_untrained_run(tmp_path / "run", {"reward": "own.py:reward"})
    (run / "checkpoint.pkl").write_bytes(pickle.dumps(Touch()))
    assert main([*command.split(), str(run)]) == 1
    assert "--allow-imports" in capsys.readouterr().err
    assert not Path("imported").exists()
    assert main([*command.split(), str(run), "--allow-imports"]) == 0
    assert not Path("unpickled").exists()


def test_loading_a_policy_and_asking_for_help_import_no_ray(tmp_path):
    code = f"""
import sys, rllib_models.cli
rllib_models.cli.build_parser().format_help()
assert not {{"torch", "numba"}} & sys.modules.keys()
policy = rllib_models.load_policy({str(make_untrained_run(tmp_path / "run"))!r})
assert len(policy(policy.make_env().reset()[0])) == 10 and "ray" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


def test_mistyped_settings_are_refused_before_any_slow_import(tmp_path):
    (tmp_path / "typo.yaml").write_text("ppo: {learning_rate: 1}")
    commands = [
        "train --set env.num_pair=4",
        "train --set actor.hiden=[4]",
        "train --set step=4",
        "train --config typo.yaml",
        "train --config general --set env.num_pair=4",
        "train --from builtin:general --set ppo.lrr=1",
        "train --algo dqn --set dqn.lrr=1",
        "train --algo dqn --set env.num_pairs=4",
        "render --set env.num_pair=4",
    ]
    code = f"""
import sys, rllib_models.cli
for command in {commands!r}:
    assert rllib_models.cli.main(command.split()) == 1
    assert not (slow := {{"torch", "numba", "matplotlib", "ray", "scipy"}} & sys.modules.keys()), (command, slow)
"""
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("unknown setting") == len(commands) - 1


def test_pairs_with_their_own_networks_decide_in_any_order(tmp_path):
    policy = load_policy(make_untrained_run(tmp_path / "run", {"preset": "paper"}))
    policy.greedy = True
    obs = policy.make_env().reset(seed=0)[0]
    together = policy(obs)
    assert len(set(together.values())) > 1
    assert {agent: policy({agent: obs[agent]})[agent] for agent in reversed(obs)} == together
    with pytest.raises(SettingsError, match="num_pairs=10"):
        policy.make_env(num_pairs=4)
    with pytest.raises(ValueError, match="not the current observation"):
        policy({"pair_0": obs["pair_0"][1:]})


def test_only_the_algorithms_package_imports_rllib():
    package = ROOT / "rllib_models"
    importers = [file for file in package.rglob("*.py") if "ray.rllib" in file.read_text("utf-8")]
    assert {file.parent for file in importers} == {package / "algorithms"}
