"""`d2d export`: a spiking actor as a NIR graph, or any actor as a torch program. docs/export.md describes the files."""

import copy
import io
import json
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import nir
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from d2d_env.core.settings import SettingsError
from d2d_env.files.recordings import Recording
from rllib_models.actors.actor import LOGIT_GAIN, Actor, Memory
from rllib_models.policy import D2DPolicy
from rllib_models.spiking.interface import LIFLayer
from rllib_models.training import RunError
from rllib_models.training.run_directory import RunDirectory, write_atomically

DT_S = 1e-4
"""The duration of a time step for NIR's continuous-time neurons. snnTorch's importer assumes this value."""


def export_actor(args: Namespace) -> int:
    """Write the actor of `args.run` to the new file `args.out`, and return the exit status."""
    output_path = Path(os.path.expanduser(args.out))
    if os.path.lexists(output_path):
        raise RunError(f"{output_path} exists; remove it or choose another --out")
    policy, buffer = RunDirectory(args.run).load(args.allow_imports)[1], io.BytesIO()
    if not isinstance(policy, D2DPolicy):
        raise SettingsError(f"{args.run} is a DQN run of the neuron task; only a D2D actor can be exported")
    if args.format == "nir":
        nir.write(buffer, build_nir_graph(policy.actor, args.pair))
    elif args.pair is not None:
        raise SettingsError("--pair is for NIR; a torch program holds the networks of all pairs")
    else:
        torch.export.save(build_torch_program(policy.actor), buffer)
    write_atomically(output_path, buffer.getvalue())
    print(f"Wrote {args.out}")
    return 0


class _ExportedActor(nn.Module):
    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor
        self.sizes = [actor.channel_features.memory_size, actor.state_size] if actor.settings.memory else [0, 0]

    def forward(self, obs: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
        """Map observations (N, J, D) and memory (N, J, I, size) to probabilities, flat actions and the new memory."""
        # torch.export traces many operations under the guard that the batch size is not 1. Padding the batch with one
        # unused decision per group satisfies every such guard, including those in a custom network, for a single pair.
        batch_shape, padding = obs.shape[:2], self.actor.groups
        decisions = pad(obs.flatten(0, 1), (0, 0, 0, padding))
        memory = pad(memory.expand(*batch_shape, -1, -1).flatten(0, 1), (0, 0, 0, 0, 0, padding))
        filter_state, state = memory.split(self.sizes, dim=-1)
        step = self.actor.step(decisions, Memory(filter_state.permute(2, 0, 1), state) if sum(self.sizes) else Memory())
        new_filter_state, new_state = step.memory
        if new_filter_state is not None:
            filter_state = new_filter_state.permute(1, 2, 0)
        new_memory = torch.cat([filter_state, state if new_state is None else new_state], dim=-1)
        policy = self.actor.distribution(step.inputs)
        results = policy.channel_probs, policy.compute_median_actions(), new_memory
        return tuple(result[:-padding].unflatten(0, batch_shape) for result in results)


def build_torch_program(actor: Actor) -> torch.export.ExportedProgram:
    """Export `actor` for any number of envs and, if they share a network, of pairs."""
    module = _ExportedActor(copy.deepcopy(actor)).requires_grad_(False)
    num_pairs = 3 if actor.groups == 1 else actor.groups  # An example size of 1 would be traced as a constant.
    example = (
        torch.zeros(2, num_pairs, actor.obs_size),
        torch.zeros(2, num_pairs, actor.scenario.num_channels, sum(module.sizes)),
    )
    axes = dict.fromkeys((0, 1) if actor.groups == 1 else (0,), torch.export.Dim.DYNAMIC)
    program = torch.export.export(module, example, dynamic_shapes=(axes, axes))
    for node in program.graph.nodes:  # Stack traces would put local file paths into the exported file.
        node.meta.pop("stack_trace", None)
    return program


def build_nir_graph(actor: Actor, pair: int | None = None) -> nir.NIRGraph:
    """Convert the LIF layers of the network of `pair`, which is optional if the pairs share one network."""
    last_pair, group = actor.scenario.num_pairs - 1, (pair or 0) % actor.groups
    layers, coding = actor.network.export_lif_layers(group)
    if not layers:
        raise SettingsError(f"NIR needs a spiking actor, not the {actor.settings.description}; try --format torch")
    if pair is None and actor.groups > 1:
        raise SettingsError(f"this actor has one network per pair; choose one with --pair, from 0 to {last_pair}")
    if pair is not None and not 0 <= pair <= last_pair:
        raise SettingsError(f"there is no pair {pair}; --pair must be from 0 to {last_pair}")
    graph = nir.NIRGraph.from_list(*(node for layer in layers for node in _build_nodes(layer)))
    graph.metadata = _convert_tensors(coding) | _build_metadata(actor, group)
    return graph


def _convert_tensors(value: Any) -> Any:
    """Convert a tensor, or those in nested dicts, to float64 arrays."""
    if isinstance(value, dict):
        return {key: _convert_tensors(item) for key, item in value.items()}
    return value.detach().cpu().double().numpy() if isinstance(value, Tensor) else value


def _build_nodes(layer: LIFLayer) -> tuple[nir.Affine, nir.CubaLIF]:
    """Build the nodes whose forward Euler step of `DT_S` equals one time step of `layer`."""
    weight, bias, current_decay, voltage_decay, threshold = map(_convert_tensors, layer)
    current_leak, voltage_leak = 1 - current_decay, 1 - voltage_decay
    return nir.Affine(weight, bias), nir.CubaLIF(
        tau_syn=DT_S / current_leak,
        w_in=1 / current_leak,
        tau_mem=DT_S / voltage_leak,
        r=1 / voltage_leak,
        v_leak=np.zeros_like(voltage_leak),
        v_threshold=np.full_like(voltage_leak, np.nextafter(threshold, 0)),  # NIR fires on v > threshold, not on ≥.
    )


def _build_metadata(actor: Actor, group: int) -> dict[str, Any]:
    scenario, (silent_logit, log_sharpness) = actor.scenario, actor.get_constant_outputs()
    recording_names = {key: value.name for key, value in scenario if isinstance(value, Recording)}  # No local paths.
    return {
        "dt_s": DT_S,
        "form": actor.settings.form,
        "features": ",".join(actor.feature_names) or "observation",
        "keeps_state": actor.keeps_network_state,
        "mean_field": actor.mean_field,
        "scenario": json.dumps(scenario.model_dump(mode="json") | recording_names),
        "action": {
            "gain": LOGIT_GAIN,
            "silent_logit": silent_logit[group].item(),
            "log_sharpness": log_sharpness[group].item(),
            "scored_with": "channel drawn from the softmax, level at its median",
            "allow_silence": scenario.allow_silence,
            "num_channels": scenario.num_channels,
            "num_power_levels": scenario.num_power_levels,
            "level_weights": scenario.level_weights,
        },
    }
