"""Computes a scenario's observations from the simulator's state."""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from d2d_env.core.plugins import load_function, validate_result
from d2d_env.observations.local import write_local
from d2d_env.observations.parts import DB_PER_UNIT, HIGH, build_observation_space, get_built_in_layout, pack_part_starts
from d2d_env.observations.queue import write_queue
from d2d_env.observations.reports import write_reports
from d2d_env.radio.simulator import Radio


class Observer:
    """A scenario's observation function. A user's function is called once on construction, to determine its size."""

    def __init__(self, scenario: Any) -> None:
        self._num_pairs, self.layout = scenario.num_pairs, get_built_in_layout(scenario)
        if self.layout:
            self.space, self._starts = build_observation_space(self.layout), pack_part_starts(self.layout)
            self._write = Observer._write_paper if scenario.observation == "paper" else Observer._write_local
        else:
            self._function, self._write = load_function(scenario.observation), Observer._write_custom
            probe = Radio(scenario, 1)
            probe.reset(seed=0)
            shape = np.shape(self._function(probe))
            if len(shape) != 3:
                raise ValueError(f"the observation function must return shape (num_envs, num_pairs, size), not {shape}")
            self.space, self.layout = Box(-np.inf, np.inf, shape[2:], np.float32), {"own": slice(0, shape[2])}
        self.size, self._has_reports = self.space.shape[0], scenario.observes_reports

    def __call__(self, radio: Radio, extra_columns: int = 0) -> np.ndarray:
        """Return float32 (B, J, size + extra_columns). The caller fills the extra columns, which saves a copy."""
        out = np.empty((radio.num_envs, self._num_pairs, self.size + extra_columns), np.float32)
        self._write(self, radio, out)
        if "queue" in self.layout:
            write_queue(radio, self.layout["queue"].start, self.layout["queue_age"].start, out)
        return out

    def _write_local(self, radio: Radio, out: np.ndarray) -> None:
        network = radio.raw_constants, self._starts, radio.pair_cells
        if self._has_reports:
            measured = radio.measured
            write_reports(*network, measured.last_links, measured.reported.pairs, out)
        links, last = radio.get_local_measurements()
        write_local(*network, links, last.pairs, last.cu_sinr_db, out)

    def _write_paper(self, radio: Radio, out: np.ndarray) -> None:
        by_cell = np.minimum(radio.get_local_measurements()[1].cu_sinr_db / DB_PER_UNIT, HIGH)
        by_cell = by_cell.reshape(radio.num_envs, -1, radio.num_channels)
        out[..., self.layout["cu_sinr"]] = by_cell if by_cell.shape[1] == 1 else by_cell[:, radio.pair_cells]

    def _write_custom(self, radio: Radio, out: np.ndarray) -> None:
        view = copy.copy(radio.measured)
        view.last = view.last.copy()  # The function may work in place.
        if radio.scenario.traffic:
            view.queues = copy.copy(radio.queues)
            view.queues.bits, view.queues.age = radio.queues.bits.copy(), radio.queues.age.copy()
        columns = out[..., : self.size]
        columns[:] = validate_result("observation", self._function(view), columns.shape, np.float32)
