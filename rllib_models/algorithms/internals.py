"""Every private name of Ray and RLlib that this package relies on. Check this file when the pinned Ray changes."""

import json
import re
import signal
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any


class WithoutLogdir:
    """A mixin for `Algorithm`, which would otherwise create an empty directory in ~/ray_results."""

    def _setup_logdir(self) -> None:
        self._logdir = None


class WithoutDummyBatch:
    """A policy mixin that skips RLlib's dummy batch, which only finds the columns for RLlib's own sampler."""

    def _initialize_loss_from_dummy_batch(self, *args: Any, **kwargs: Any) -> None:
        pass


@contextmanager
def _replace_attribute(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def disable_api_server() -> AbstractContextManager[None]:
    """Within this block, a new head node starts no API server.

    With `include_dashboard=False` that process runs only `UsageStatsHead`, which sends HTTP requests to three cloud
    metadata addresses before it reads `RAY_USAGE_STATS_ENABLED`. Ray has no option that omits the process.
    """
    from ray._private.node import Node

    return _replace_attribute(Node, "start_api_server", lambda node, **options: None)


def disable_object_store() -> AbstractContextManager[None]:
    """Within this block, `ray.put` returns its argument, so an algorithm without remote runners needs no Ray services.

    RLlib stores its config and its weights in the object store even if no remote runner will read them.
    """
    import ray

    return _replace_attribute(ray, "put", lambda value: value)


@contextmanager
def keep_sigterm_handler() -> Iterator[None]:
    """Within this block, Ray installs no SIGTERM handler. Its own exits with status 15 and leaves orphan processes."""
    from ray._private import utils

    handler = signal.getsignal(signal.SIGTERM)
    with _replace_attribute(utils, "set_sigterm_handler", lambda ray_handler: None):
        yield
    signal.signal(signal.SIGTERM, handler)  # Ray's C++ code sets a handler too.


def disable_preprocessors(config: Any) -> Any:
    """Pass observations to the model in the env's own shape."""
    return config.experimental(_disable_preprocessor_api=True)


def disable_automatic_sync(config: Any) -> Any:
    """Stop RLlib from calling every runner after each iteration, which blocks on a hung one."""
    config._dont_auto_sync_env_runner_states = True
    return config


def start_runners(group: Any, count: int) -> dict[int, Any]:
    """Have an `EnvRunnerGroup` start remote runners, without waiting for them. Returns their handles by index."""
    group.add_workers(count)
    return dict(group._worker_manager.actors())


def set_runner_health(group: Any, index: int, healthy: bool) -> None:
    """Mark a runner as healthy or unhealthy in RLlib's actor manager."""
    group._worker_manager.set_actor_state(index, healthy)


def get_optimizer(policy: Any) -> Any:
    """Return the optimiser that the policy's `optimizer` method built."""
    return policy._optimizers[0]


def get_training_state(algorithm: Any) -> dict[str, Any]:
    """Return the weights, optimiser and counters as plain data. RLlib's own state would pickle its classes."""
    policy = algorithm.get_policy().get_state()
    return {
        "policy": {key: policy[key] for key in ("weights", "global_timestep", "_optimizer_variables")},
        "iteration": algorithm.iteration,
    }


def set_training_state(algorithm: Any, state: Mapping[str, Any]) -> None:
    """Restore a state from `get_training_state`."""
    algorithm.get_policy().set_state(dict(state["policy"]))
    algorithm._iteration = state["iteration"]


def seed_first_episodes(runner: Any, seed: int) -> None:
    """Seed the envs of a `SingleAgentEnvRunner`, if it has yet to reset them."""
    if runner._needs_initial_reset:
        runner._seed = seed


def is_component_requested(algorithm: Any, name: str, components: Any, not_components: Any) -> bool:
    """Return whether a call of `get_state` requests the component `name`."""
    return algorithm._check_component(name, components, not_components)


def open_grpc_channel(address: str) -> Any:
    """Open a gRPC channel with Ray's TLS settings and token."""
    from ray._private.grpc_utils import init_grpc_channel

    return init_grpc_channel(address)


def has_autoscaler() -> bool:
    """Return whether the cluster can start nodes. Ray has no API for this, so it is read from the cluster status.

    An autoscaler knows its nodes by the types in its config. A node started by hand has none, or "node_" and its id.
    """
    import ray
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get

    if is_autoscaler_v2():
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
        types = [node.ray_node_type_name for node in (*status.active_nodes, *status.idle_nodes)]
    else:
        report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report", {})
        types = list(report.get("active_nodes", ()))
    return any(name and not re.fullmatch("node_[0-9a-f]{56}", name) for name in types)
