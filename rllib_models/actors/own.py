"""A user's torch class as the actor's network. docs/own-actor.md specifies its contract."""

from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.func import functional_call

from d2d_env.core.plugins import load_function
from d2d_env.core.settings import SettingsError, is_count
from rllib_models.spiking.interface import Network

_MAX_CHECKED_PAIRS = 32  # Bounds the time of the checks in a large cell.


def _choose_batch_size(num_pairs: int, num_channels: int) -> int:
    """Return the decisions of a few whole cells. The count differs from `num_channels`, so that swapped axes show."""
    cell_size = min(num_pairs, _MAX_CHECKED_PAIRS)
    return cell_size * (4 if 3 * cell_size == num_channels else 3)


class CustomNetwork(Network):
    """Adapts a user's module, given as a class or an import path, to `Network`. One group, per channel."""

    def __init__(self, source: Any, num_features: int, num_outputs: int) -> None:
        super().__init__()
        self._name = getattr(source, "__name__", source)
        self._num_features, self._num_outputs = num_features, num_outputs
        module_class = load_function(source)
        try:
            self.module = module_class(num_features, num_outputs)
        except TypeError as error:
            raise SettingsError(f"{self._name} must take (num_features, num_outputs): {error}") from error
        if not isinstance(self.module, nn.Module):
            raise SettingsError(f"{self._name} must be a torch.nn.Module")
        self.state_size = getattr(self.module, "state_size", 0)
        if self.state_size != 0 and not is_count(self.state_size):
            raise SettingsError(f"{self._name}.state_size must be a positive integer, not {self.state_size!r}")
        # PPO's loss must evaluate the policy that sampled the rollout, so dropout and batch statistics stay off.
        self.module.eval()
        # Runners receive only parameters, and the learner needs a gradient for each. That of a frozen one is zero.
        self._is_trainable = any(parameter.requires_grad for parameter in self.module.parameters())
        for parameter in self.module.parameters():
            if not parameter.requires_grad:
                parameter.requires_grad_().register_hook(torch.zeros_like)
        buffers = list(self.module.buffers())
        if buffers and not all(
            map(torch.equal, buffers, module_class(num_features, num_outputs).buffers(), strict=False)
        ):
            remedy = "make it a Parameter with requires_grad=False"
            raise SettingsError(f"{self._name} has a random buffer, which would differ between runners; {remedy}")

    def train(self, mode: bool = True) -> CustomNetwork:
        return self

    def forward(
        self, features: Tensor, state: Tensor | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        if not self.state_size:
            x = features[0].permute(1, 2, 0).contiguous()
            return self._check_result(self.module(x), x, self._num_outputs, "num_outputs").permute(2, 0, 1)[None], None
        slots, state, mask = self._split_slots(features, state, mask)
        outputs = []
        for x, slot_mask in zip(slots.permute(1, 2, 3, 0).contiguous(), mask, strict=True):
            result = self.module(x, state * slot_mask[:, None, None])
            if not isinstance(result, tuple) or len(result) != 2:
                raise SettingsError(f"{self._name} has a state_size, so it must return (outputs, state)")
            outputs.append(self._check_result(result[0], x, self._num_outputs, "num_outputs"))
            state = self._check_result(result[1], x, self.state_size, "state_size")
        return torch.cat(outputs).permute(2, 0, 1)[None], state

    def count_operations(self, features: Tensor, mask: Tensor) -> NoReturn:
        raise SettingsError("the operations of your own network cannot be counted")

    def validate_module(self, num_pairs: int, num_channels: int) -> None:
        """Refuse a module that raises, returns wrong shapes, or receives no gradient."""
        num_decisions = _choose_batch_size(num_pairs, num_channels)
        try:
            with torch.enable_grad():
                outputs, _ = self(torch.zeros(1, self._num_features, num_decisions, num_channels))
        except (RuntimeError, TypeError, IndexError) as error:
            shape = f"(decisions, channels, num_features) = {num_decisions, num_channels, self._num_features}"
            raise SettingsError(f"{self._name} fails on an input of shape {shape}: {error}") from error
        if self._is_trainable and not (outputs.requires_grad or torch.is_inference_mode_enabled()):
            raise SettingsError(f"no gradient reaches the parameters of {self._name}; does it detach its outputs?")

    def check_independence(self, num_pairs: int, num_channels: int) -> None:
        """Refuse a module that mixes decisions. Training calls this; loading stored weights does not."""
        num_decisions = _choose_batch_size(num_pairs, num_channels)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            initial = dict(self.named_parameters())
            # A parameter that starts at zero can hide the mixing until training moves it.
            perturbed = {name: value + 0.1 * torch.randn_like(value) for name, value in initial.items()}
            for parameters in initial, perturbed:
                self._compare_decisions(parameters, num_decisions, num_channels)

    def _compare_decisions(self, parameters: dict[str, Any], num_decisions: int, num_channels: int) -> None:
        """Replace the inputs of some decisions, and require unchanged results for the others."""

        def compute_results(inputs: Tensor) -> Tensor:
            x, state = inputs.split([self._num_features, self.state_size], dim=-1)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)  # A module that adds noise draws the same in every call.
                arguments = x.permute(2, 0, 1)[None], state, torch.ones(1, num_decisions)
                outputs, new_state = functional_call(self, parameters, arguments)
            return torch.cat([outputs[0].permute(1, 2, 0), *([] if new_state is None else [new_state])], dim=-1)

        inputs = torch.rand(num_decisions, num_channels, self._num_features + self.state_size) - 0.5
        expected = compute_results(inputs)
        for bit in range(num_decisions.bit_length()):  # Any two indices differ in one of these bits.
            has_bit = (torch.arange(num_decisions) >> bit) % 2 == 1
            for is_kept in has_bit, ~has_bit:
                shifted = inputs + 2 * torch.rand(inputs.shape[-1]) - 1
                actual = compute_results(torch.where(is_kept[:, None, None], inputs, shifted))
                if not torch.allclose(actual[is_kept], expected[is_kept], rtol=1e-5, atol=1e-6, equal_nan=True):
                    raise SettingsError(
                        f"{self._name} mixes decisions: one decision's result depends on the inputs of others, which "
                        "belong to other pairs, envs or slots; do not combine values along axis 0 or keep them "
                        "between calls, except in the state"
                    )

    def _check_result(self, result: Any, inputs: Tensor, size: int, size_name: str) -> Tensor:
        expected = (*inputs.shape[:2], size)
        if not isinstance(result, Tensor) or result.shape != expected:
            actual = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            shape = f"(decisions, channels, {size_name}) = {expected}"
            raise SettingsError(f"{self._name} must return {shape}, not {actual}")
        if result.dtype != inputs.dtype:
            raise SettingsError(f"{self._name} must return {inputs.dtype}, not {result.dtype}")
        return result
