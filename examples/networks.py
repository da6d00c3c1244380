"""Two networks of your own for `d2d train`: --set actor.network=examples/networks.py:GRU, or :Attention.

Both map (decisions, channels, num_features) to (decisions, channels, num_outputs). docs/own-actor.md has the contract.
"""

import torch
from torch import Tensor, nn

WIDTH = 16


def make_output_layer(num_outputs: int) -> nn.Linear:
    """Return an output layer with small weights, so that the initial policy explores every channel."""
    layer = nn.Linear(WIDTH, num_outputs)
    layer.weight.data *= 0.1
    nn.init.zeros_(layer.bias)
    return layer


class GRU(nn.Module):
    """Keeps a state for each channel from slot to slot."""

    state_size = WIDTH

    def __init__(self, num_features: int, num_outputs: int) -> None:
        super().__init__()
        self.cell, self.out = nn.GRUCell(num_features, WIDTH), make_output_layer(num_outputs)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = self.cell(x.flatten(0, 1), state.flatten(0, 1)).view(*x.shape[:2], WIDTH)
        return self.out(state), state


class Attention(nn.Module):
    """Each channel is scored together with a summary of those that two learned queries attend to.

    The cost is linear in the number of channels, whereas self-attention would be quadratic.
    """

    def __init__(self, num_features: int, num_outputs: int, queries: int = 2) -> None:
        super().__init__()
        self.embed, self.scores = nn.Linear(num_features, WIDTH), nn.Linear(WIDTH, queries, bias=False)
        self.own, self.context = nn.Linear(WIDTH, WIDTH), nn.Linear(queries * WIDTH, WIDTH)
        self.out = make_output_layer(num_outputs)

    def forward(self, x: Tensor) -> Tensor:
        channels = torch.relu(self.embed(x))
        summary = self.scores(channels).mT.softmax(dim=-1) @ channels
        return self.out(torch.relu(self.own(channels) + self.context(summary.flatten(1))[:, None]))
