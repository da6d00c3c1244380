"""The settings that decide which nodes and links exist."""

import math
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from d2d_env.core.plugins import Plugin, require_known
from d2d_env.radio.ordering import Blocks, Nodes, make_consecutive_slices
from d2d_env.settings import Inapplicable, ScenarioPart

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario


class NetworkSettings(ScenarioPart):
    """The kind and size of the network. A block of links that it does not need is empty."""

    preset: Literal["default", "paper", "adhoc", "multicell", "highway"] = "default"
    num_channels: int = Field(30, ge=1, le=10_000)
    num_pairs: int = Field(10, ge=1, le=10_000)
    num_base_stations: int = Field(1, ge=0, le=1000)
    downlink: bool = False
    access: Plugin = "collision"
    frequency_selective: bool = False

    @staticmethod
    def check_consistency(scenario: Scenario) -> None:
        require_known("access", scenario.access, ["collision", "sharing"])
        if scenario.access == "collision" and (scenario.num_base_stations > 1 or scenario.downlink):
            cause = "downlink is true" if scenario.downlink else f"num_base_stations is {scenario.num_base_stations}"
            raise ValueError(f"access='collision' is a rule for the pairs of one cell, but {cause}; use 'sharing'")
        if scenario.downlink and not scenario.num_base_stations:
            raise ValueError("downlink is true, so num_base_stations must be at least 1")

    @staticmethod
    def list_inapplicable(scenario: Scenario) -> Inapplicable:
        if scenario.num_channels == 1:
            yield ["frequency_selective"], "num_channels is 1"

    @property
    def cus_per_channel(self) -> int:
        """K: one CU per BS, or none for downlinks."""
        return 0 if self.downlink else self.num_base_stations

    @property
    def num_bands(self) -> int:
        """F: the number of independently fading gains on each path from a pair's transmitter."""
        return self.num_channels if self.frequency_selective else 1

    @property
    def pairs_interfere(self) -> bool:
        """Whether two pairs can transmit on one channel."""
        return self.access != "collision"

    @property
    def node_slices(self) -> Nodes[slice]:
        """The slice of each node kind in the node array."""
        num_transmitters = 0 if self.downlink else self.num_pairs
        sizes = self.num_base_stations, self.cus_per_channel * self.num_channels, num_transmitters, self.num_pairs
        return Nodes(*make_consecutive_slices(sizes))

    @property
    def block_shapes(self) -> Blocks[tuple[int, ...]]:
        """The shape of each block of links."""
        channels, pairs, cus, bands = self.num_channels, self.num_pairs, self.cus_per_channel, self.num_bands
        transmitters = 0 if self.downlink else pairs
        senders = self.num_base_stations if self.downlink else pairs * self.pairs_interfere
        return Blocks(
            cu_to_bs=(cus, cus, channels),
            tx_to_rx=(transmitters, bands),
            tx_to_bs=(pairs, cus, bands),
            cu_to_rx=(pairs, cus, channels),
            cross=(pairs, senders, bands),
        )

    @property
    def block_slices(self) -> Blocks[slice]:
        """The slice of each block in the link array."""
        return Blocks(*make_consecutive_slices([math.prod(shape) for shape in self.block_shapes]))

    @property
    def num_links(self) -> int:
        """The number of gains that one env stores."""
        return self.block_slices.cross.stop
