"""Handling of termination signals and of a closed output pipe, so that neither loses a run."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast


@contextmanager
def _install_handler(handler: Callable[[int, object], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it.
        numbers.append(signal.SIGHUP)
    previous_handlers = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in previous_handlers.items():
            signal.signal(number, previous)


def interrupt_on_signals(received: list[int]) -> AbstractContextManager[None]:
    """Record each termination signal in `received`, and raise `KeyboardInterrupt`.

    Only the list is reliable: numba turns an exception that is raised inside its calls into a `SystemError`.
    """

    def raise_interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    return _install_handler(raise_interrupt)


def defer_signals(received: list[int]) -> AbstractContextManager[None]:
    """Only record termination signals, so that the caller can stop at a safe point. A second Ctrl-C raises."""

    def record_signal(number: int, frame: object) -> None:
        received.append(number)
        if len(received) > 1 and number == signal.SIGINT:
            raise KeyboardInterrupt

    return _install_handler(record_signal)


class BrokenPipeSafeStream:
    """A stream that is redirected to the null device at its first write error."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            with open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), self._stream.fileno())
        return len(text)


@contextmanager
def ignore_broken_pipe() -> Iterator[None]:
    """Keep running after the output pipe is closed, as in `d2d train | head`."""
    out, err = (cast(TextIO, stream and BrokenPipeSafeStream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield
