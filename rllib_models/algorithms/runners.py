"""Calls to the env runners of an algorithm, with timeouts and restarts.

RLlib and Ray schedule, connect and restart them. RLlib's own call mechanism is not used: it turns an exception into a
silent restart, and waits repeatedly for a hung runner.
"""

import logging
import time
from collections.abc import Iterable, Sequence
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from rllib_models.algorithms.config import RunConfig
from rllib_models.algorithms.internals import WithoutLogdir, disable_object_store, set_runner_health, start_runners

_START_TIMEOUT_S = 120  # A runner imports torch and RLlib, which is slow from a cold network disk.

_log = logging.getLogger(__name__)


def preload_rllib(num_runners: int) -> None:
    """Have Ray's idle workers import RLlib while the driver does. They then become the runners, seconds sooner."""

    @ray.remote(num_cpus=1, max_retries=0)
    def import_rllib() -> None:
        import ray.rllib.algorithms.algorithm  # noqa: F401

    for _ in range(num_runners):
        import_rllib.remote()


def apply_run_settings(rllib_config: Any, config: RunConfig) -> Any:
    """Apply the seed, the runners and their fault tolerance to an `AlgorithmConfig`. The caller sets the GPU."""
    return (
        rllib_config.framework("torch")
        .debugging(seed=config.seed, log_level="ERROR", log_sys_usage=False)
        .env_runners(num_env_runners=config.num_env_runners or 0, sample_timeout_s=config.sample_timeout_s)
        .fault_tolerance(restart_failed_env_runners=True)
    )


class Runners:
    """The `count` remote runners of an `EnvRunnerGroup`. If that is 0, calls go to its local runner."""

    def __init__(self, group: Any, count: int, timeout_s: float) -> None:
        self._group, self.timeout_s, self._started = group, timeout_s, False
        self.handles = start_runners(group, count)
        self._pending_pings: dict[int, Any] = {}  # Of the unhealthy runners, by index.

    def __len__(self) -> int:
        """Count the healthy runners."""
        return len(self.handles) - len(self._pending_pings) if self.handles else 1

    def call(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method on every healthy runner. Returns the results of those that respond, in index order.

        An exception in the method is raised here. A runner that dies or times out is restarted, and skipped meanwhile.
        """
        return self.call_each(method, [arguments] * len(self))

    def call_each(self, method: str, arguments: Iterable[Sequence[Any]]) -> list[Any]:
        """Like `call`, with separate arguments for each runner."""
        if not self.handles:
            return [getattr(self._group.local_env_runner, method)(*runner_arguments) for runner_arguments in arguments]
        self.wait_for_start()
        healthy = (index for index in self.handles if index not in self._pending_pings)
        calls = {
            index: getattr(self.handles[index], method).remote(*runner_arguments)
            for index, runner_arguments in zip(healthy, arguments, strict=False)
        }
        return self._collect_results(calls, self.timeout_s)

    def restore_runners(self) -> bool:
        """Mark restarted runners as healthy, without blocking. Returns whether there were any."""
        unhealthy_count = len(self._pending_pings)
        for index, ping in list(self._pending_pings.items()):
            if ray.wait([ping], timeout=0)[0]:
                try:
                    ray.get(ping)
                except RayError:
                    self._pending_pings[index] = self.handles[index].ping.remote()
                else:
                    del self._pending_pings[index]
                    set_runner_health(self._group, index, True)
                    _log.warning("env runner %d is back", index)
        return len(self._pending_pings) < unhealthy_count

    def wait_for_start(self) -> None:
        """Block until every runner has started. Otherwise the same seed would not give the same weights."""
        if self.handles and not self._started:
            pings = {index: handle.ping.remote() for index, handle in self.handles.items()}
            self._collect_results(pings, max(self.timeout_s, _START_TIMEOUT_S))
        self._started = True

    def _collect_results(self, calls: dict[int, Any], timeout_s: float) -> list[Any]:
        deadline, results = time.monotonic() + timeout_s, []
        try:
            return ray.get(list(calls.values()), timeout=timeout_s)  # The fast path, if no runner fails.
        except RayTaskError as error:
            raise error.cause from error
        except RayError:
            pass
        for index, call in calls.items():
            try:
                results.append(ray.get(call, timeout=max(0, deadline - time.monotonic())))
            except RayTaskError as error:
                raise error.cause from error
            except GetTimeoutError:
                ray.kill(self.handles[index], no_restart=False)
                self._mark_unhealthy(index, f"did not respond for {timeout_s:g} s (sample_timeout_s)")
            except RayError as error:
                if getattr(error, "actor_init_failed", False) and not self._started:
                    raise
                self._mark_unhealthy(index, "was lost")
        return results

    def _mark_unhealthy(self, index: int, reason: str) -> None:
        self._pending_pings[index] = self.handles[index].ping.remote()
        set_runner_health(self._group, index, False)
        _log.warning("env runner %d %s; %d continue until it has restarted", index, reason, len(self))


class WithRunners(WithoutLogdir):
    """A mixin that gives an `Algorithm` its `runners`."""

    config: Any
    env_runner_group: Any

    def setup(self, config: Any) -> None:
        """Set the driver up without runners, so that it does not wait for the runners to start."""
        self.config = config.copy(copy_frozen=False).env_runners(num_env_runners=0)
        # Remote runners then receive the config by value. An object reference makes Ray print an error about restarts.
        with disable_object_store():
            super().setup(self.config)  # type: ignore[misc]
        self.config = config
        self.runners = Runners(self.env_runner_group, config.num_env_runners, config.sample_timeout_s)

    def cleanup(self) -> None:
        self.env_runner_group.reset([])  # Kills them. RLlib would ask each to stop, and block on a hung one.
        super().cleanup()  # type: ignore[misc]
