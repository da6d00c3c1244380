"""A uniform replay buffer held in arrays. RLlib's own are slow, as they build an object per transition."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

State = Mapping[str, Any]


class ArrayReplay:
    """The last `capacity` rows of some named columns, stored on `device`."""

    def __init__(self, capacity: int, seed: int | Sequence[int] | None, device: torch.device | str = "cpu") -> None:
        self.capacity, self._device = capacity, device
        self._num_added = 0
        self._columns: dict[str, Tensor] = {}
        self._rng = np.random.default_rng(seed)

    def __len__(self) -> int:
        return min(self._num_added, self.capacity)

    def add(self, columns: Mapping[str, np.ndarray | Tensor]) -> None:
        """Append rows, overwriting the oldest if the buffer is full."""
        count = len(next(iter(columns.values()), ()))
        rows = self._to_indices(np.arange(self._num_added, self._num_added + count)[-self.capacity :])
        for name, values in columns.items():
            newest = values[-self.capacity :]
            newest = newest if isinstance(newest, Tensor) else torch.tensor(newest, device=self._device)
            if name not in self._columns:
                self._columns[name] = newest.new_empty(self.capacity, *newest.shape[1:])
            self._columns[name].index_copy_(0, rows, newest)
        self._num_added += count

    def sample(self, count: int) -> dict[str, Tensor]:
        """Draw rows with replacement."""
        return self._gather_rows(self._rng.integers(len(self), size=count))

    def get_state(self) -> State:
        """Return the rows, oldest first, and the generator's state."""
        columns = {name: values.cpu().numpy() for name, values in self._gather_rows(np.arange(len(self))).items()}
        return {"columns": columns, "rng": self._rng.bit_generator.state}

    def set_state(self, state: State) -> None:
        """Restore a state from `get_state` or `reshard_replay_buffers`."""
        if "rng" in state:
            self._rng.bit_generator.state = state["rng"]
        self._num_added = 0
        self.add(state["columns"])

    def _to_indices(self, row_numbers: np.ndarray) -> Tensor:
        return torch.from_numpy(row_numbers % self.capacity).to(self._device)

    def _gather_rows(self, offsets: np.ndarray) -> dict[str, Tensor]:
        rows = self._to_indices(self._num_added - len(self) + offsets)
        return {name: column.index_select(0, rows) for name, column in self._columns.items()}


def reshard_replay_buffers(states: Sequence[State], count: int) -> Sequence[State]:
    """Redistribute the rows of buffer states over `count` states, each oldest first."""
    if len(states) == count:
        return states
    nonempty = [state["columns"] for state in states if state["columns"]]
    if not nonempty:
        return [{"columns": {}}] * count
    # The buffers were filled in parallel, so their last rows are equally recent.
    order = np.concatenate([np.arange(-len(columns["obs"]), 0) for columns in nonempty]).argsort(kind="stable")
    merged = {name: np.concatenate([columns[name] for columns in nonempty]) for name in nonempty[0]}
    return [{"columns": {name: rows[order[n::count]] for name, rows in merged.items()}} for n in range(count)]
