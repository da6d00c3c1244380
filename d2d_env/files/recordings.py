"""Large arrays as the value of a setting: loaded once, compared by digest, and never copied or serialised as text."""

import hashlib
import io
import os
import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self
from weakref import WeakValueDictionary

import numpy as np
from pydantic_core import core_schema

from d2d_env.files.errors import check_size, translate_file_errors

MAX_FILE_BYTES = 500_000_000
"""Applies both before and after decompression."""

TIME_TOLERANCE_S = 1e-6
"""Times that differ by less are equal. A float64 resolves Unix times to about 0.2 µs."""

STORED_COPY_PATTERN = re.compile(r"(tracks|gains)-[0-9a-f]{16}\.npz")
"""The pattern of `Recording.name`, under which a run directory stores its copy."""

type Arrays = Mapping[str, np.ndarray]

_cache: WeakValueDictionary[tuple, Any] = WeakValueDictionary()  # Envs that load one file share its arrays.


class Recording(ABC):
    """Immutable arrays from a file. A pickle holds the arrays, so a runner needs no file. JSON holds the path."""

    setting: ClassVar[str]

    def __init__(self, arrays: Arrays, path: Path) -> None:
        self.arrays, self.path = {name: np.ascontiguousarray(arrays[name]) for name in sorted(arrays)}, path
        digest = hashlib.sha256()
        for name, array in self.arrays.items():
            digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
            digest.update(array.data)
        self.name = f"{self.setting}-{digest.hexdigest()[:16]}.npz"

    @classmethod
    def load(cls, value: Any) -> Self:
        """Load the file at the path `value`, or return `value` if it is already loaded. Raises `SettingsError`."""
        if isinstance(value, cls):
            return value
        if not isinstance(value, str | os.PathLike):
            raise ValueError(f"{cls.setting} must be the path of a file, not {value!r:.60}")
        path = Path(value).expanduser().absolute()
        with translate_file_errors(cls.setting, value):
            check_size(path.stat().st_size, MAX_FILE_BYTES)
            if not path.is_file():
                raise ValueError("this is not a file")
            with path.open("rb") as file:
                key = cls, path, hashlib.file_digest(file, "sha256").digest()
                file.seek(0)
                recording = _cache[key] = _cache.get(key) or cls(cls.read_arrays(file, path), path)
            if recording.is_stored_copy and path.name != recording.name:
                raise ValueError("this is a run's stored copy, and it was changed")
        return recording

    @staticmethod
    @abstractmethod
    def read_arrays(file: BinaryIO, path: Path) -> Arrays:
        """Read and validate a user's file, or one that `to_npz` wrote."""

    @property
    @abstractmethod
    def span_s(self) -> float | None:
        """Seconds from the first recorded time to the last, or None without times."""

    @property
    def is_stored_copy(self) -> bool:
        """Whether the file is a run's copy, which must load even where plausibility checks would reject it."""
        return bool(STORED_COPY_PATTERN.fullmatch(self.path.name))

    def to_npz(self) -> bytes:
        """Return an .npz file that loads as an equal recording."""
        file = io.BytesIO()
        np.savez(file, **self.arrays)  # type: ignore[arg-type]
        return file.getvalue()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recording) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __repr__(self) -> str:
        return self.path.name

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        as_path = core_schema.plain_serializer_function_ser_schema(lambda value: str(value.path), when_used="json")
        return core_schema.is_instance_schema(cls, serialization=as_path)


def find_slot(time_s: float | np.ndarray, slot_s: float) -> np.ndarray:
    """Return the index of the last slot that starts at or before `time_s`."""
    return np.floor((time_s + TIME_TOLERANCE_S) / slot_s)


def read_npz(file: BinaryIO, is_selected: Callable[[str], bool]) -> tuple[Arrays, dict[str, tuple[int, ...]]]:
    """Return the selected arrays of an .npz file, and the shapes of the others. Nothing is unpickled."""
    arrays, other_shapes, byte_count = {}, {}, 0
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                with archive.open(member) as stream:
                    if is_selected(name):
                        check_size(byte_count := byte_count + member.file_size, MAX_FILE_BYTES)
                        arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
                    elif stream.read(8) == np.lib.format.magic(1, 0):
                        other_shapes[name] = np.lib.format.read_array_header_1_0(stream)[0]
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError) as error:
        raise ValueError(f"this is not a complete .npz file, as numpy.savez writes it ({error})") from None
    return arrays, other_shapes
