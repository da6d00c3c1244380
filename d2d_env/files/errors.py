"""Error reporting shared by the file readers."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from d2d_env.core.settings import SettingsError


@contextmanager
def translate_file_errors(setting: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """Re-raise read errors as a `SettingsError` that names `setting` and `path`."""
    try:
        yield
        return
    except UnicodeDecodeError:
        cause = "the file is not UTF-8 text; save it as CSV UTF-8"
    except OSError as error:
        cause = error.strerror or str(error)
    except (ValueError, RecursionError, EOFError, zlib.error) as error:
        cause = str(error)
    raise SettingsError(f"{setting} in {os.fspath(path)!r}: {cause}") from None


def check_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise ValueError(f"the file is larger than the limit of {max_bytes:,} bytes, uncompressed")
