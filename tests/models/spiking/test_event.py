"""The event-driven network's kernels against a reference loop and autograd, and its operation counts."""

import copy

import numpy as np
import pytest
import torch
from env_cases import limit_examples
from hypothesis import given
from hypothesis import strategies as st

from rllib_models.actors.mlp import ComparatorMLP
from rllib_models.spiking.event import EventNetwork
from rllib_models.spiking.event_kernels import SURROGATE_WIDTH, THRESHOLD
from rllib_models.spiking.settings import EventSettings

given_network_sizes = given(
    seed=st.integers(0, 99),
    features=st.integers(1, 5),
    neurons=st.sampled_from([1, 7, 16, 35]),
    comparators=st.sampled_from([1, 4, 15]),
    leaky_share=st.sampled_from([0, 0.5, 1]),
)


def make_case(seed, features, neurons, **settings):
    """Return a network, and inputs for 6 slots of 3 decisions on 2 channels with random episode starts."""
    torch.manual_seed(seed)
    network = EventNetwork(features, 2, neurons, EventSettings(**settings), count_spikes=True)
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    state = torch.zeros(3, 2, network.state_size)
    state[..., :neurons] = torch.randn(3, 2, neurons)
    return network, 1.2 * torch.randn(features, 6, 3, 2), state, (torch.rand(6, 3) > 0.2).float()


def run_network(network, x, state, mask):
    """Call the network with the slots on an axis of their own: (F, S, A, I) to (O, S, A, I)."""
    outputs, state = network(x.flatten(1, 2)[None], state, mask)
    return outputs[0].unflatten(1, mask.shape), state


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, voltage):
        ctx.save_for_backward(voltage)
        return (voltage >= THRESHOLD).double()

    @staticmethod
    def backward(ctx, grad):
        return grad * (1 - (ctx.saved_tensors[0] - THRESHOLD).abs() / SURROGATE_WIDTH).relu() / SURROGATE_WIDTH


def simulate_reference(network, x, state, mask):
    """Simulate as hardware would: only a bit that changes updates the currents."""
    encoder, outputs, voltages, count = network.encoder, torch.zeros(2, *x.shape[1:]).double(), [], 0
    synapses, thresholds = encoder.synapses, encoder.thresholds
    for a, i in np.ndindex(*x.shape[2:]):
        current, voltage = encoder.resting_current, state[a, i, : network.neurons]
        bits = torch.zeros(len(x), encoder.num_comparators)
        for t in range(x.shape[1]):
            changes, bits = (new := (x[:, t, a, i, None] >= thresholds).float()) - bits, new
            changed = changes.nonzero(as_tuple=True)
            current = current + changes[changed].double() @ synapses[changed]
            voltage = network.decay * voltage * mask[t, a] + current
            spikes = Spike.apply(voltage)
            voltage, count = voltage * (1 - spikes.detach()), count + spikes.sum()
            outputs[:, t, a, i] = network.read_out.weight @ spikes + network.resting_output
        voltages.append(voltage)
    return outputs, torch.stack(voltages).unflatten(0, x.shape[2:]), count


@limit_examples(12)
@given_network_sizes
def test_kernel_and_torch_paths_match_reference_outputs_and_gradients(**sizes):
    network, x, state, mask = make_case(**sizes)
    exact, weights, initial_state = copy.deepcopy(network).double(), torch.randn(2, 6, 3, 2), state.clone()
    outputs, voltages, count = simulate_reference(exact, x, state.double(), mask)
    grads = torch.autograd.grad((outputs * weights).sum() + 0.1 * count, list(exact.parameters()))
    for candidate, cast in (network, torch.Tensor.float), (exact, torch.Tensor.double):
        actual, new_state = run_network(candidate, cast(x), cast(state), mask)
        actual_grads = torch.autograd.grad(
            (actual * weights).sum() + 0.1 * candidate.spike_counts, list(candidate.parameters())
        )
        torch.testing.assert_close(
            [actual, new_state[..., : candidate.neurons], candidate.spike_counts, *actual_grads],
            [outputs, voltages, count, *grads],
            atol=1e-4,
            rtol=1e-4,
            check_dtype=False,
        )
    assert torch.equal(state, initial_state)


@limit_examples(10)
@given_network_sizes
def test_frozen_single_slot_calls_match_one_sequence_call(**sizes):
    network, x, state, mask = make_case(**sizes)
    expected = run_network(network, x, state, mask)[0]
    with network.freeze_weights():
        for t in range(6):
            actual, state = run_network(network, x[:, t, None], state, mask[t, None])
            assert torch.equal(actual[:, 0], expected[:, t])


def test_outputs_depend_only_on_spikes():
    network, x, state, mask = make_case(0, 3, 7)
    assert run_network(network, x, state, mask)[0].std(dim=(1, 2, 3)).min() > 0
    network.encoder.bias.data -= 1000
    assert (run_network(network, x, state, mask)[0].movedim(0, -1) == network.resting_output).all()


FEATURES, MASK = torch.tensor([-1.0, 1, 1, 0.5, 0.5]).view(1, 1, 5, 1), torch.tensor([[0.0], [1], [1], [1], [0]])


def set_example_weights(encoder):
    """One input, with thresholds at −0.75, 0 and 0.75. A new episode begins in the last slot.

    input      -1    1    1   0.5  0.5
    changes     0    3    0    1    2      and their non-zero weights: 0, 4, 0, 2, 2
    current 0   0   .6   .6   .4   .4      v = 0 .6 .6 .4 .4, with no decay: it fires in slots 1 and 2
    current 1  .3   .4   .4   .3   .3      v = .3 .55 .4 .5 .3, with a decay of 0.5: it fires in slots 1 and 3
    """
    encoder.weight.data = torch.tensor([[[0.2, 0], [0.2, 0], [0.2, 0.1]]])
    encoder.bias.data += torch.tensor([0, 0.3 + 1e-3]) - encoder.resting_current.data - torch.tensor([1e-3, 0])


def test_event_network_operation_counts_match_worked_example():
    network = EventNetwork(1, 2, 2, EventSettings(comparators=3, leaky_share=0.5))
    set_example_weights(network.encoder)
    network.decay_logit.data[:] = 0
    network.read_out.weight.data = torch.tensor([[1.0, 1], [0, 1]])
    count = network.count_operations(FEATURES, MASK)
    assert {name: [5 * value for value in part] for name, part in count.parts.items()} == {
        "encoder": pytest.approx([5 * 2 + 6, 0]),  # Two comparisons in each slot, and one for each change.
        "synapses": pytest.approx([8, 0]),
        "neurons": pytest.approx([10, 2]),  # Neuron 1 decays in slots 1 and 3: not after a spike, nor after a reset.
        "decoder": pytest.approx([2 * 1 + 2 * 2, 0]),
    }
    assert count.firing_rates == pytest.approx({"encoder": 6 / 15, "hidden 1": 4 / 10})


def test_comparator_mlp_operation_counts_match_worked_example():
    network = ComparatorMLP(1, 2, [2], 3)
    set_example_weights(network.encoder)
    count = network.count_operations(FEATURES, MASK)
    assert count.parts["synapses"] == pytest.approx((8 / 5, 9 * 2 / 5))  # Nine currents are positive.
    assert count.parts["neurons"] == (2, 0)
