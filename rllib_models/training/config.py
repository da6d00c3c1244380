"""Configs: reading YAML, applying `--set`, and finding the task."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ruamel.yaml import YAML, YAMLError

from d2d_env.core.settings import SettingsError, suggest_name
from d2d_env.files.recordings import Recording
from rllib_models.algorithms.config import RunConfig
from rllib_models.tasks import DEFAULT_ALGO, TASKS
from rllib_models.tasks.base import Task
from rllib_models.training.migrations import FORMAT_VERSION, Values, migrate_config

MAX_BYTES = 4_000_000
MAX_VALUES = 500_000

RESUMABLE_SETTINGS = RunConfig.model_fields.keys() - {"algo", "seed"} | {"evaluation"}
"""The length, the resources and the evaluation of a run. All other settings are fixed once it has weights."""

_SHIPPED_DIRECTORY = Path(__file__).parents[1] / "configs"


def _parse_yaml(source: bytes | str, name: object) -> Any:
    try:
        values = YAML(typ="safe", pure=True).load(source)
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{name}, line {mark.line + 1}" if mark else name
        raise SettingsError(f"{location}: {getattr(error, 'problem', None) or error}") from None
    pending = [values]  # YAML aliases can expand a short file into a huge one.
    for item in pending:
        pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
        if len(pending) > MAX_VALUES:
            raise SettingsError(f"{name} holds more than {MAX_VALUES:,} values")
    return values


def _read_mapping(path: Path) -> Values:
    with path.open("rb") as file:
        source = file.read(MAX_BYTES + 1)
    if len(source) > MAX_BYTES:
        raise SettingsError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    values = _parse_yaml(source, path)
    if not isinstance(values, dict):
        raise SettingsError(f"{path} must hold settings, as lines of the form 'key: value'")
    return values


def read_values(path: Path) -> Values:
    """Read the settings in a YAML file, in the current format."""
    return migrate_config(_read_mapping(path), path)


def read_with_changes(path: Path, changes: Mapping[str, Any]) -> Values:
    """Read the settings in a YAML file, and apply `changes` by dotted key.

    A stored config also lists derived values, such as a preset's. Those are derived again. A changed setting of the env
    is no longer drawn from the file's range, and the file's settings that the changes make inapplicable are dropped.
    """
    stored = _read_mapping(path)
    values = migrate_config(stored, path)
    if isinstance(ranges := values.get("ranges"), Mapping):
        values["ranges"] = {key: value for key, value in ranges.items() if f"env.{key}" not in changes}
    if "format_version" in stored and (sections := {key.partition(".")[0] for key in changes} & {"env", "actor"}):
        changed = apply_changes(values, changes)
        if all(isinstance(changed[section], Mapping) for section in sections):
            env = {key: changed["env"].get(key) for key in apply_changes({}, changes).get("env", {})}
            values |= parse_config(values).dump_chosen_sections(env)
    changed = apply_changes(values, changes)
    drop_inapplicable = get_config_class(changed).drop_inapplicable
    if changes and drop_inapplicable(values) == values:  # Otherwise the file itself has a setting to refuse.
        return apply_changes(drop_inapplicable(changed), changes)
    return changed


def read_user_settings(path: Path, config: RunConfig) -> Values:
    """Read the settings that the user wrote in a file for `config`, by dotted key.

    In a shipped or stored config, only an edit that has no effect can be identified as the user's. A file with a
    section for each algorithm serves all of them, so those that `config` does not use are omitted.
    """
    values = _read_mapping(path)
    if "format_version" in values or path.parent.samefile(_SHIPPED_DIRECTORY):
        values = migrate_config(values, path)
        kept = flatten_settings(get_config_class(values).drop_inapplicable(values))
        learner = flatten_settings({config.algo: values.get(config.algo)})
        return {key: value for key, value in learner.items() if key not in kept}
    unused = set(config.learner_sections) - {config.algo} if config.algo in values else ()
    return flatten_settings({key: value for key, value in values.items() if key not in unused})


def require_effect(config: RunConfig, settings: Mapping[str, Any]) -> None:
    """Refuse any of the `settings`, by dotted key, that differs from its default and cannot affect the run."""
    inapplicable = config.find_inapplicable_settings()
    if keys := [key for key in flatten_settings(settings) if key in inapplicable]:
        actual, default = flatten_settings(config.model_dump()), _get_defaults(config.algo)
        if errors := [f"{key} has no effect: {inapplicable[key]}" for key in keys if actual[key] != default.get(key)]:
            raise SettingsError("\n".join(errors))


def _get_defaults(algo: str) -> Values:
    return flatten_settings(get_config_class({"algo": algo}).model_construct(algo=algo).model_dump())


def flatten_settings(values: Mapping[str, Any], prefix: str = "") -> Values:
    """Convert nested settings to dotted keys."""
    flat: Values = {}
    for key, value in values.items():
        flat |= flatten_settings(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def find_config(name: str) -> Path:
    """Resolve a file's path or the name of a shipped config."""
    if Path(name).is_file():
        return Path(name)
    shipped = {path.stem: path for path in _SHIPPED_DIRECTORY.glob("*.yaml")}
    stem = name.removeprefix("configs/").removesuffix(".yaml")
    if stem not in shipped:
        raise SettingsError(f"no config file {name!r}; among the shipped ones, {suggest_name(stem, sorted(shipped))}")
    return shipped[stem]


def apply_changes(values: Mapping[str, Any], changes: Mapping[str, Any]) -> Values:
    """Return a copy of the nested `values` with `changes` applied by dotted key."""
    values = dict(values)
    for dotted, value in changes.items():
        key, _, rest = dotted.partition(".")
        section = values.get(key)
        values[key] = apply_changes(section if isinstance(section, Mapping) else {}, {rest: value}) if rest else value
    return values


def parse_assignments(assignments: Iterable[str]) -> Values:
    """Parse strings of the form KEY=VALUE into values by dotted key. Each value is read as YAML."""
    changes = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set needs KEY=VALUE, as in env.num_pairs=30, not {assignment!r}")
        changes[key.strip()] = _parse_yaml(text, f"--set {key}")
    return changes


def extract_env_changes(changes: Mapping[str, Any]) -> Values:
    """Extract the scenario's keywords from dotted keys that must all begin with "env."."""
    for key in changes:
        if not key.startswith("env.") and not (key == "env" and isinstance(changes[key], dict)):
            raise SettingsError(f"only the scenario can change here, as in env.num_pairs=30, and not {key!r:.80}")
    return apply_changes({}, changes).get("env", {})


def get_config_class(values: Mapping[str, Any]) -> type[RunConfig]:
    """Return the config class of the task that the setting `algo` trains."""
    algo = str(values.get("algo", DEFAULT_ALGO))
    if algo not in TASKS:
        raise SettingsError(f"unknown algo {algo!r:.40}; {suggest_name(algo, list(TASKS))}")
    return resolve_name(TASKS[algo].config_class)


def parse_config(values: Mapping[str, Any]) -> RunConfig:
    """Validate nested settings. Imports neither the task nor any code that they name."""
    config_class = get_config_class(values)
    try:
        # A time limit replaces the default number of steps.
        config = config_class.parse({"steps": None, **values} if values.get("minutes") else values)
    except SettingsError:
        _refuse_other_tasks_settings(values)
        raise
    if config.steps is None and config.minutes is None:
        raise SettingsError("a run needs steps or minutes")
    return config


def _refuse_other_tasks_settings(values: Mapping[str, Any]) -> None:
    """Name the task for a setting that only another task has, where a spelling suggestion would mislead."""
    algo = values.get("algo", DEFAULT_ALGO)
    own = _get_defaults(algo)
    if unknown := [key for key in flatten_settings(values) if key not in own]:
        for other_algo, other in TASKS.items():
            if other != TASKS[algo] and (keys := _get_defaults(other_algo).keys() & unknown):
                raise SettingsError(
                    f"{min(keys)} is a setting of the {other.name} task, but {algo} trains the {TASKS[algo].name} task"
                ) from None


def create_task(config: RunConfig) -> Task:
    """Import the config's task and instantiate it."""
    return resolve_name(TASKS[config.algo].task_class)(config)


def build_task(values: Mapping[str, Any]) -> Task:
    """Validate nested settings and create their task."""
    return create_task(parse_config(values))


def get_recordings(config: RunConfig) -> dict[str, Recording]:
    """Return the env's recordings by setting. A stored config holds their names, and the run directory their files."""
    return {key: value for key, value in getattr(config, "env", ()) if isinstance(value, Recording)}


def dump_config(config: RunConfig) -> Values:
    """Dump every setting, defaults included, so that a later release's defaults cannot change the run."""
    names = {f"env.{key}": recording.name for key, recording in get_recordings(config).items()}
    return apply_changes({"format_version": FORMAT_VERSION, **config.model_dump(mode="json")}, names)


def dump_fixed_settings(config: RunConfig) -> Values:
    """Dump the settings that cannot change once the run has weights."""
    return {key: value for key, value in dump_config(config).items() if key not in RESUMABLE_SETTINGS}


def serialize_config(config: RunConfig) -> bytes:
    """Serialise a config as a run's config.yaml."""
    yaml, out = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style = False
    yaml.dump(dump_config(config), out)
    return out.getvalue()
