"""Creating a run from the flags that `d2d train` and `d2d sweep` share."""

import json
from argparse import Namespace
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple

import safetensors.numpy

from d2d_env.core.settings import SettingsError
from rllib_models.algorithms.config import RunConfig
from rllib_models.tasks.base import Task
from rllib_models.training import RunError
from rllib_models.training.config import (
    apply_changes,
    create_task,
    dump_config,
    find_config,
    flatten_settings,
    get_config_class,
    parse_assignments,
    parse_config,
    read_user_settings,
    read_with_changes,
    require_effect,
)
from rllib_models.training.migrations import Values
from rllib_models.training.run_directory import ORIGIN_FILE, START_FILE, RunDirectory

_SETTINGS_BY_FLAG = {"actor": "actor.kind"} | {
    key: key for key in ("algo", "mean_field", "seed", "steps", "minutes", "num_env_runners")
}


class NewRun(NamedTuple):
    """The initial contents of a run directory."""

    task: Task
    files: Mapping[str, bytes] = {}
    """For fine-tuning: the initial weights and their origin."""


def collect_changes(args: Namespace) -> Values:
    """Collect the values of `--set` and of the flags, by dotted key."""
    flags = {key: getattr(args, flag) for flag, key in _SETTINGS_BY_FLAG.items() if getattr(args, flag) is not None}
    return ({"steps": None} if args.minutes else {}) | parse_assignments(args.set) | flags


def create_run(args: Namespace, changes: Mapping[str, Any], varies_algo: bool = False) -> NewRun:
    """Create a run from `--config`, or else from the config of `--from`, with `changes` applied.

    With `varies_algo`, a sweep gives the same settings to every algorithm, so they may hold each one's section.
    """
    source = RunDirectory(args.source) if args.source else None
    source_config = source and source.read_config(args.allow_imports)
    file = find_config(args.config) if args.config else source and source.config_file
    values = read_with_changes(file, changes) if file else apply_changes({}, changes)
    if source_config:
        if not (source_config.supports_fine_tuning and get_config_class(values).supports_fine_tuning):
            raise SettingsError("--from needs a D2D run: a DQN run's weights hold only the part that selects actions")
        values = _inherit_actor(values, source_config, changes)
        sections = {key.partition(".")[0] for key in changes}
        if "env" in sections and "ranges" not in sections and not args.config:
            values.pop("ranges", None)  # The source's ranges would override the requested scenario.
    config = parse_config(values)
    shared = set(config.learner_sections) - {config.algo} if varies_algo else ()
    settings = (read_user_settings(file, config) if file and args.config else {}) | flatten_settings(changes)
    require_effect(config, {key: value for key, value in settings.items() if key.partition(".")[0] not in shared})
    task = create_task(config)
    return NewRun(task, _build_origin_files(task, source, args) if source else {})


def _inherit_actor(values: Values, source_config: RunConfig, changes: Mapping[str, Any]) -> Values:
    """Take the actor and `mean_field` from the source run: its weights fix them, whatever the config file says."""
    stored = dump_config(source_config)
    actor = stored["actor"]
    if isinstance(requested := values.get("actor"), dict) and "spike_penalty" in requested:
        actor["spike_penalty"] = requested["spike_penalty"]
    actor_changes = {key: value for key, value in changes.items() if key.partition(".")[0] == "actor"}
    values = apply_changes({"mean_field": stored["mean_field"], **values, "actor": actor}, actor_changes)
    if isinstance(values["actor"], dict):
        values["actor"] = actor | values["actor"]  # --set actor={...} replaces the section.
    return values


def _build_origin_files(task: Task, source: RunDirectory, args: Namespace) -> dict[str, bytes]:
    (source_task, policy), weights = source.load(args.allow_imports), source.read_weights()
    try:
        policy.on(task.load_policy(weights).scenario)  # `load_policy` checks the shapes, and `on` the observation.
    except ValueError as error:
        raise SettingsError(f"the weights of {args.source} cannot start this run: {error}") from None
    digest = sha256(source.weights_file.read_bytes()).hexdigest()
    origin = {"run": args.source, "steps": source.read_trained_steps(), "weights_sha256": digest}
    origin["experiment_id"] = source.compute_experiment_id(source_task.config)
    return {START_FILE: safetensors.numpy.save(weights), ORIGIN_FILE: json.dumps(origin).encode()}


def check_before_training(task: Task) -> None:
    """Raise now the errors that would otherwise come during or after training."""
    if task.config.num_gpus:
        import torch

        if not torch.cuda.is_available():
            raise RunError("num_gpus is 1, but torch finds no GPU on this machine")
    task.check_evaluation()
