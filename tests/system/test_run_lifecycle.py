"""Under any sequence of commands and faults, a run keeps its weights, and its other files describe them.

The real command runs in this process. The oracle is a record, kept here, of the weights that training produced.
"""

import errno
import json
import math
import os
import pickle
import random
import shutil
import signal
import threading
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from tiny_runs import build_tiny_task, read_directory

from rllib_models.algorithms.parallel import DataParallel
from rllib_models.cli import main
from rllib_models.tasks.d2d import D2DTask
from rllib_models.tasks.d2d_tables import format_score
from rllib_models.training.config import serialize_config
from rllib_models.training.metrics_log import read_metrics

SLOTS = 20  # In an iteration.
SMALL = {"actor.kind": "mlp", "env.max_cycles": 5, "eval_episodes": 2, "ppo.num_envs": 4, "ppo.rollout_slots": 5}
TASK = build_tiny_task(SMALL | {"ppo.minibatch_slots": SLOTS, "steps": 3 * SLOTS})
FAULTS = None, None, "signal", "signal in evaluation", "kill", "kill", "divergence", "full disk"
EVALUATE = D2DTask.evaluate


class KilledError(BaseException):
    pass


def serialize_weights(weights):
    return b"".join(values.tobytes() for _, values in sorted(weights.items()))


class RunHarness:
    """A run directory, the record of its training, and the fault to inject into the next command."""

    def __init__(self, root, monkeypatch):
        self.path, self.at_kill, self.config = root / "run", root / "at_kill", root / "tiny.yaml"
        self.config.write_bytes(serialize_config(TASK.config))
        self.losses, self.scores = {}, {}  # By weights: the loss of each iteration behind them, and their test score.
        self.fault, self.countdown, self.latest, self.stale_rows = None, 0, None, False
        iterate, replace, unlink, fsync = DataParallel.train_iteration, Path.replace, Path.unlink, os.fsync
        test_thread = threading.current_thread()  # TensorBoard's writer syncs in another thread, at any time.

        def train_iteration(algorithm, progress):
            earlier = self.losses.get(serialize_weights(algorithm.get_policy_weights()), [])
            row = iterate(algorithm, progress)
            if self.trigger_fault("divergence"):
                return row | {"loss": math.nan}
            self.latest = serialize_weights(algorithm.get_policy_weights())
            self.losses[self.latest] = [*earlier, float(row["loss"])]
            if self.trigger_fault("signal"):
                signal.raise_signal(signal.SIGTERM)
            return row

        def evaluate(task, policy, episodes):
            if self.trigger_fault("signal in evaluation", immediately=True):
                signal.raise_signal(signal.SIGINT)
            return EVALUATE(task, policy, episodes)

        def draw_figures(task, metrics, results, policy):  # Drawing is slow, so the picture just names its last step.
            return {"learning": SimpleNamespace(savefig=lambda out, **_: out.write(b"%d" % metrics["steps"][-1]))}

        def make_killable(operation):
            def call(path, *args, **kwargs):
                if path.parent == self.path and path.exists() and self.trigger_fault("kill"):
                    shutil.copytree(self.path, self.at_kill)  # What a SIGKILL leaves: no clean-up has run.
                    raise KilledError
                return operation(path, *args, **kwargs)

            return call

        def fsync_or_fail(descriptor):
            if threading.current_thread() is test_thread and self.trigger_fault("full disk"):
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        monkeypatch.setattr(DataParallel, "train_iteration", train_iteration)
        for function in evaluate, draw_figures:
            monkeypatch.setattr(D2DTask, function.__name__, function)
        monkeypatch.setattr(Path, "replace", make_killable(replace))
        monkeypatch.setattr(Path, "unlink", make_killable(unlink))
        monkeypatch.setattr(os, "fsync", fsync_or_fail)

    def trigger_fault(self, fault, immediately=False):
        self.countdown -= self.fault == fault
        if triggered := self.fault == fault and (immediately or self.countdown < 0):
            self.fault = None
        return triggered

    def read_files(self):
        return read_directory(self.path)

    def read_weights(self):
        file = self.path / "weights.safetensors"
        return safetensors.numpy.load_file(file) if file.exists() else None

    def read_steps(self):
        """Return the steps of the weights and of the checkpoint. 0 for a missing file."""
        weights, file = self.read_weights(), self.path / "checkpoint.pkl"
        checkpoint = pickle.loads(file.read_bytes())["row"]["steps"] if file.exists() else 0
        return np.array([SLOTS * len(self.losses[serialize_weights(weights)]) if weights else 0, checkpoint], int)

    def run_command(self, action, fault=None, countdown=0, checkpoint_s=0):
        """Run the command, check the directory, and return the exit status or "killed"."""
        files, steps = self.read_files(), self.read_steps()
        args = {
            "train": ["--config", self.config, "--out", self.path],
            "resume": ["--resume", self.path],
            "extend": ["--resume", self.path, "--steps", steps.max() + 3 * SLOTS],
            "shorten": ["--resume", self.path, "--steps", SLOTS // 2],
        }[action]
        self.fault, self.countdown, self.latest = fault, countdown, None
        try:
            status = main(["train", *map(str, args), "--set", f"checkpoint_s={checkpoint_s}"])
        except KilledError:
            shutil.rmtree(self.path)
            self.at_kill.rename(self.path)
            status = "killed"
        triggered, self.fault = fault if self.fault is None else None, None
        if triggered in ("kill", "full disk"):
            self.stale_rows = True
        elif status != 1:
            self.stale_rows = False

        assert (self.read_steps() >= steps).all()
        if (action == "train" and files) or (action == "shorten" and steps.any()) or (steps[0] and not steps[1]):
            assert (status, self.read_files()) == (1, files)
        elif steps[1] or action == "train":
            expected = {None: 0, "signal": 143, "signal in evaluation": 130, "kill": "killed"}
            assert status == expected.get(triggered, 1)
        if triggered == "divergence" and steps.all() and (self.read_steps() == steps).all() and not self.stale_rows:
            assert files.items() <= self.read_files().items()
        if status in (0, 130, 143):
            assert self.read_steps()[0] == self.read_steps()[1] > 0
            assert self.latest in (None, serialize_weights(self.read_weights()))
        if status == 0:
            assert len(self.read_files()) == 8
        self.check_files()
        return status

    def check_files(self):
        weights, text = (
            self.read_weights(),
            {file.name: data.decode("latin-1") for file, data in self.read_files().items()},
        )
        if not weights:
            return
        key, steps = serialize_weights(weights), self.read_steps()[0]
        if text.get("metrics.csv"):
            rows = read_metrics(self.path)
            assert rows["loss"][: steps // SLOTS if self.stale_rows else None] == pytest.approx(self.losses[key])
        if key not in self.scores and text.keys() & {"evaluation.json", "report.html"}:
            self.scores[key] = EVALUATE(TASK, TASK.load_policy(weights), 2)["scores"]["policy"]
        if "config.yaml" in text:
            limit = int(text["config.yaml"].partition("\nsteps: ")[2].split()[0])
            assert limit == steps if text.keys() & {"evaluation.json", "report.html"} else limit >= steps
        if "evaluation.json" in text:
            assert json.loads(text["evaluation.json"])["scores"]["policy"] == self.scores[key]
        if "report.html" in text:
            page = (self.path / "report.html").read_text("utf-8")
            assert f"<td>policy</td><td>{format_score(self.scores[key])}</td>" in page
            assert f"\nsteps: {steps}\n" in page
        assert int(text.get("learning.png", steps)) == steps


@pytest.mark.parametrize("seed", range(int(os.environ.get("D2D_SEQUENCES", "12"))))
def test_files_stay_consistent_under_random_commands_and_faults(tmp_path, monkeypatch, seed):
    rng, run = random.Random(seed), RunHarness(tmp_path, monkeypatch)
    for _ in range(10):
        action = rng.choice(["resume", "resume", "extend", "extend", "extend", "delete", "delete", "shorten", "train"])
        if not run.read_files():
            action = "train"
        elif action == "shorten" and not run.read_steps().any():
            action = "resume"
        if action == "delete":
            print(action, file := rng.choice(sorted(run.read_files())))
            (run.path / file).unlink()
            run.check_files()
        else:
            fault = rng.choice(FAULTS)
            countdown = rng.randrange(12 if fault in ("kill", "full disk") else 3)
            print(action, fault, countdown, checkpoint_s := rng.choice([0, 1000]))
            run.run_command(action, fault, countdown, checkpoint_s)
    if run.read_steps()[1]:
        assert run.run_command("resume") == 0


def test_extension_survives_a_kill_between_any_two_writes(tmp_path, monkeypatch):
    run = RunHarness(tmp_path, monkeypatch)
    run.run_command("train")
    finished, seen = shutil.copytree(run.path, tmp_path / "finished"), set()
    for countdown in count():
        if run.run_command("extend", "kill", countdown, checkpoint_s=1000) != "killed":
            break
        seen.add(steps := tuple(run.read_steps() // SLOTS))
        if steps[0] != steps[1]:
            assert run.run_command("resume") == 0
        shutil.rmtree(run.path)
        shutil.copytree(finished, run.path)
    assert seen == {(3, 3), (3, 6), (6, 6)}


def test_resume_restores_every_deleted_file_except_the_checkpoint(tmp_path, monkeypatch):
    run = RunHarness(tmp_path, monkeypatch)
    run.run_command("train")
    original = run.read_files()
    for file in sorted(original, key=lambda file: file.name == "checkpoint.pkl"):
        (run.path / file).unlink()
        assert main(["evaluate", str(run.path)]) == (file.name == "weights.safetensors")
        assert run.run_command("resume") == (file.name == "checkpoint.pkl")
        assert {name for name, data in original.items() if run.read_files().get(name) != data} <= {
            Path("checkpoint.pkl")
        }
