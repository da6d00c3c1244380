"""The run directory. docs/training.md describes its files."""

import json
import os
import pickle
import shutil
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from filelock import FileLock, Timeout

from d2d_env.core.settings import SettingsError, suggest_name
from d2d_env.files.recordings import STORED_COPY_PATTERN
from rllib_models.algorithms.config import RunConfig
from rllib_models.algorithms.trainer import Weights
from rllib_models.tasks.base import Task, describe_differences
from rllib_models.training import RunError
from rllib_models.training.config import (
    create_task,
    dump_config,
    dump_fixed_settings,
    get_recordings,
    parse_config,
    read_values,
    serialize_config,
)
from rllib_models.training.migrations import Values, migrate_checkpoint, migrate_config, migrate_origin

MAX_WEIGHTS_BYTES = 2 * 10**9

METRICS_FILE, EVENTS_DIRECTORY, _LOCK_FILE = "metrics.csv", "tensorboard", ".lock"
START_FILE, ORIGIN_FILE = "start.safetensors", "origin.json"  # Of a run that is fine-tuned.
ERROR_FILE = "error.txt"  # Of a sweep's run that failed.
_BUILTIN_PREFIX, _BUILTIN_DIRECTORY = "builtin:", Path(__file__).parents[1] / "builtin"
_METADATA_KEY = "run"  # One key in the weights' metadata: several would be stored in a random order.


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file so that, after a crash or on a full disk, it holds either its old content or all of the new."""
    _replace_files({path: data})


def _replace_files(files: Mapping[Path, bytes], outdated: Iterable[Path] = ()) -> None:
    """Sync all the data to disk first. Only then remove the `outdated` files and replace the others, in order."""
    temporary_files = {path: path.with_name(f".{path.name}.partial") for path in files}
    try:
        for path, temporary in temporary_files.items():
            temporary.unlink(missing_ok=True)
            with temporary.open("xb") as file:
                file.write(files[path])
                file.flush()
                os.fsync(file.fileno())
        for path in outdated:
            path.unlink(missing_ok=True)
        for path, temporary in temporary_files.items():
            temporary.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for temporary in temporary_files.values():
            temporary.unlink(missing_ok=True)


def _has_content(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def _read_safetensors(file: Path) -> Weights:
    if file.stat().st_size > MAX_WEIGHTS_BYTES:
        raise RunError(f"{file} is larger than the limit of {MAX_WEIGHTS_BYTES:,} bytes")
    try:
        weights = safetensors.numpy.load_file(file)
    except (safetensors.SafetensorError, TypeError) as error:
        raise RunError(f"{file} is damaged: {error}") from None
    if not all(np.isfinite(values).all() for values in weights.values()):
        raise RunError(f"{file} is damaged: a weight is not finite")
    return weights


def _find_builtin(name: str) -> Path:
    directories = {
        _BUILTIN_PREFIX + file.parent.name: file.parent for file in _BUILTIN_DIRECTORY.glob("*/weights.safetensors")
    }
    if name not in directories:
        raise RunError(f"no policy {name!r:.80} is shipped; {suggest_name(name, sorted(directories))}")
    return directories[name]


class RunDirectory:
    """The files of one run, or of a shipped policy such as "builtin:general".

    Only `read_checkpoint` unpickles, and only resuming calls it.
    """

    def __init__(self, path: str | Path) -> None:
        self._is_builtin = isinstance(path, str) and path.startswith(_BUILTIN_PREFIX)
        self.path = _find_builtin(str(path)) if self._is_builtin else Path(path)
        self.config_file = self.path / "config.yaml"
        self.weights_file, self.checkpoint_file = self.path / "weights.safetensors", self.path / "checkpoint.pkl"
        self.evaluation_file, self.report_file = self.path / "evaluation.json", self.path / "report.html"

    @classmethod
    def create_numbered(cls, stem: Path) -> RunDirectory:
        """Create the first unused directory of `stem`-1, `stem`-2 and so on."""
        for number in range(1, 10**6):
            try:
                (path := Path(f"{stem}-{number}")).mkdir(parents=True)
                return cls(path)
            except FileExistsError:
                continue
        raise RunError(f"every directory {stem}-N exists")

    def acquire_lock(self) -> AbstractContextManager:
        """Acquire the exclusive write lock for a `with` block. The system releases it if the process dies."""
        self._require_writable()
        try:
            return FileLock(self.path / _LOCK_FILE, blocking=False).acquire()
        except Timeout:
            raise RunError(f"another process is writing to {self.path}") from None

    def require_unused(self) -> None:
        """Refuse a directory that is not empty."""
        self._require_writable()
        if self.path.exists() and any(not file.name.endswith((_LOCK_FILE, ".partial")) for file in self.path.iterdir()):
            raise RunError(f"{self.path} is not empty; choose another --out, or continue its run with --resume")

    def _require_writable(self) -> None:
        if self._is_builtin:
            raise RunError("a shipped policy cannot be changed; fine-tune it with --from")

    def require_run(self) -> None:
        """Refuse a directory that holds no run."""
        if not any(file.is_file() for file in (self.config_file, self.weights_file, self.checkpoint_file)):
            raise RunError(f"{self.path} is not a run directory: it has no {self.config_file.name}")

    def clear_if_untrained(self) -> None:
        """Empty the directory of a new run that ended before its first step, so that the same command can use it."""
        metrics = self.path / METRICS_FILE
        has_rows = metrics.exists() and metrics.stat().st_size
        if not (has_rows or self.weights_file.exists() or self.checkpoint_file.exists()):
            origin_files = self.path / ORIGIN_FILE, self.path / START_FILE
            for file in self.config_file, metrics, *origin_files, *self.list_recording_files():
                file.unlink(missing_ok=True)
            shutil.rmtree(self.path / EVENTS_DIRECTORY, ignore_errors=True)

    def read_values(self) -> Values:
        """Read the stored settings. Without config.yaml, they are those that the weights record."""
        if self.config_file.is_file():
            return read_values(self.config_file)
        if metadata := self._read_weights_metadata():
            return migrate_config(metadata["config"], self.weights_file)
        raise RunError(f"{self.path} is not a run directory: it has no {self.config_file.name}")

    def write_config(self, config: RunConfig, files: Mapping[str, bytes] = {}) -> None:
        """Store every setting of a new run. Its other `files` come first, so that it cannot resume without them."""
        others = {self.path / name: data for name, data in files.items()} | self._serialize_missing_recordings(config)
        _replace_files(others | {self.config_file: serialize_config(config)})

    def list_recording_files(self) -> list[Path]:
        """List the run's own copies of its tracks or gains."""
        return [file for file in self.path.glob("*.npz") if STORED_COPY_PATTERN.fullmatch(file.name)]

    def _serialize_missing_recordings(self, config: RunConfig) -> dict[Path, bytes]:
        recordings = {self.path / recording.name: recording for recording in get_recordings(config).values()}
        return {file: recording.to_npz() for file, recording in recordings.items() if not file.exists()}

    def read_origin(self) -> dict[str, Any] | None:
        """Read the source of a fine-tuned run: "run", "steps", "weights_sha256" and "experiment_id". Else None."""
        file = self.path / ORIGIN_FILE
        try:
            return migrate_origin(dict(json.loads(file.read_bytes()))) if file.exists() else None
        except (ValueError, TypeError, KeyError) as error:
            raise RunError(f"{file} is damaged: {error}") from None

    def read_initial_weights(self) -> Weights | None:
        """Read the weights that a fine-tuned run starts from. None for other runs."""
        return _read_safetensors(self.path / START_FILE) if self.read_origin() else None

    def read_config(self, allow_imports: bool = False) -> RunConfig:
        """Read the config that the weights were trained with. Imports no code that it names."""
        config = parse_config(self.read_values())
        if config.imports and not allow_imports:
            named = ", ".join(f"{key}={name!r}" for key, name in config.imports.items())
            remedy = "if you trust it, pass --allow-imports or allow_imports=True"
            raise SettingsError(f"{self.config_file} names code to run ({named}); {remedy}")
        if metadata := self._read_weights_metadata():
            self.require_trained_with(config, metadata["config"])
        return config

    def load(self, allow_imports: bool = False) -> tuple[Task, Any]:
        """Load the run's task and its policy."""
        task = create_task(self.read_config(allow_imports))
        return task, task.load_policy(self.read_weights())

    def require_trained_with(self, config: RunConfig, recorded: Values) -> None:
        """Refuse a config that was edited to describe another run than the one whose settings were `recorded`."""
        trained = parse_config(migrate_config(recorded, self.config_file))
        if edits := describe_differences(dump_fixed_settings(config), dump_fixed_settings(trained)):
            raise RunError(
                f"{self.config_file} was edited, and no longer describes the weights: {', '.join(edits.values())}. "
                "Undo that, or delete the file to use the settings that they were trained with"
            )

    def read_weights(self) -> Weights:
        """Read the policy's weights at the last checkpoint."""
        file = self.weights_file
        if not file.is_file():
            resumable = self.checkpoint_file.exists()
            cause = "--resume restores it" if resumable else "it is deleted, or the run never reached a checkpoint"
            raise RunError(f"{self.path} has no {file.name}: {cause}")
        return _read_safetensors(file)

    def read_trained_steps(self) -> int | None:
        """Read the number of steps that the weights were trained for, if they record that."""
        return metadata["steps"] if (metadata := self._read_weights_metadata()) else None

    def compute_experiment_id(self, config: RunConfig) -> str:
        """Hash the run's `config` except the seed, its training length, and the experiment it was fine-tuned from."""
        steps, origin = self.read_trained_steps(), self.read_origin()
        stopped_early = steps is not None and not config.minutes and steps < (config.steps or 0)
        identity = dump_fixed_settings(config) | {
            "seed": None,
            "length": [config.steps, config.minutes, steps if stopped_early else None],
            "source": origin and origin["experiment_id"],
        }
        return sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

    def _read_weights_metadata(self) -> dict[str, Any] | None:
        """Read the "steps" and the fixed "config" of the weights. None if they are unreadable or have no metadata."""
        try:
            with safetensors.safe_open(self.weights_file, "numpy") as file:
                metadata = json.loads((file.metadata() or {})[_METADATA_KEY])
            return {"steps": int(metadata["steps"]), "config": dict(metadata["config"])}
        except OSError, safetensors.SafetensorError, LookupError, TypeError, ValueError:
            return None

    def write_checkpoint(self, checkpoint: dict[str, Any], weights: Weights, task: Task | None = None) -> None:
        """Store the state for resuming, the policy's weights, and the config of `task`, by default the stored one.

        The write order keeps the directory consistent after a kill at any point: outdated results are removed first,
        then come the config with any new limit, the checkpoint, and last the weights, which the checkpoint can restore.
        """
        task = task or create_task(parse_config(self.read_values()))
        metadata = {"steps": int(checkpoint.get("row", {}).get("steps", 0)), "config": dump_fixed_settings(task.config)}
        files = {
            **self._serialize_missing_recordings(task.config),
            self.config_file: serialize_config(task.config),
            self.checkpoint_file: pickle.dumps(checkpoint | {"config": dump_config(task.config)}),
            self.weights_file: safetensors.numpy.save(weights, {_METADATA_KEY: json.dumps(metadata)}),
        }
        unchanged = [file for file in (self.config_file, self.weights_file) if _has_content(file, files[file])]
        results = [self.report_file, self.evaluation_file, *(self.path / f"{name}.png" for name in task.figure_names)]
        _replace_files(
            {file: data for file, data in files.items() if file not in unchanged}, results if len(unchanged) < 2 else ()
        )

    def read_checkpoint(self) -> dict[str, Any] | None:
        """Read the checkpoint, or None before the first. This unpickles, so the directory must be trusted.

        Refuses a directory whose weights training from its checkpoint would overwrite with less trained ones.
        """
        file = self.checkpoint_file
        remedy = "so the run cannot continue; to train it again, give its config to --config"
        if not file.exists():
            if any(trained.exists() for trained in (self.weights_file, self.evaluation_file, self.report_file)):
                raise RunError(f"{file} is missing, {remedy}")
            return None
        data = file.read_bytes()
        try:
            checkpoint = pickle.loads(data)
            steps = checkpoint["row"]["steps"]
        except Exception as error:  # Unpickling damaged data can raise anything.
            raise RunError(f"{file} is damaged ({error}), {remedy}") from None
        if (metadata := self._read_weights_metadata()) and metadata["steps"] > steps:
            raise RunError(
                f"{file} is from step {steps:,.0f} and the weights from step {metadata['steps']:,}, {remedy}"
            )
        return migrate_checkpoint(checkpoint, file, self.path / METRICS_FILE, self.read_values)
