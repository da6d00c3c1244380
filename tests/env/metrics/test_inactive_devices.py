"""Metrics cover only the pairs that are present and have data, and the CUs that are present."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from d2d_env import Scenario
from d2d_env.baselines import Contender
from d2d_env.metrics import record

SLOT_COUNT, LEVEL_COUNT = 20, 3
ALWAYS, NEVER = (0, 0.2), (0.199, 0.2)  # In seconds. The last slot begins at 0.19.
# Fading and shadowing are off, because their random numbers are drawn by link index, which added devices shift.
CELL = {"fading": False, "shadowing_db": 0, "max_cycles": SLOT_COUNT, "num_power_levels": LEVEL_COUNT}


def build_scenario(path, pairs, cus, **settings):
    """Write a tracks file from lists of (time span, position), and load it. Each link is 10 m long."""
    rows = [("tx", index, span, position) for index, (span, position) in enumerate(pairs)]
    rows += [("rx", index, span, np.add(position, (10, 0))) for index, (span, position) in enumerate(pairs)]
    rows += [("cu", index, span, position) for index, (span, position) in enumerate(cus)]
    lines = [f"{time_s},{role},{index},{x},{y}" for role, index, span, (x, y) in rows for time_s in span]
    path.write_text("\n".join(["time_s,role,id,x_m,y_m", "0,bs,0,0,0", *lines]))
    return Scenario.parse(CELL | settings | {"tracks": path})


def record_script(scenario, channels, levels):
    """Run fixed `channels` and `levels`, each of shape (slots, pairs)."""
    actions = channels * LEVEL_COUNT + levels
    return record(Contender(lambda obs, env, rng: actions[None, env.radio.slot_number]), scenario, 1)


def record_own_channels(scenario):
    channels = np.tile(np.arange(scenario.num_pairs), (SLOT_COUNT, 1))
    return record_script(scenario, channels, 0)["policy"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("access", ["collision", "sharing"])
@pytest.mark.parametrize("absent_cu_count", [0, 2])
def test_devices_absent_throughout_change_no_metric(tmp_path, seed, access, absent_cu_count):
    rng = np.random.default_rng(seed)
    is_kept = rng.permutation([True] * 3 + [False] * rng.integers(1, 5))
    spans = [ALWAYS, (0, 0.095), (0.045, 0.2)]
    pairs = [(spans[rng.integers(3)] if kept else NEVER, rng.uniform(-300, 300, 2)) for kept in is_kept]
    cus = [(span, rng.uniform(-300, 300, 2)) for span in [ALWAYS, spans[seed % 3], *[NEVER] * absent_cu_count]]
    channels, levels, packets = (rng.integers(high, size=(SLOT_COUNT, len(pairs))) for high in (2, LEVEL_COUNT, 2))

    def record_subset(name, indices, cus):
        traffic = {"model": lambda arrivals: packets[None, arrivals.slot % SLOT_COUNT, indices], "packet_bits": 400_000}
        settings = [{}, {"reward": "paper"}, {"traffic": traffic}][seed // 2]
        scenario = build_scenario(tmp_path / name, [pairs[i] for i in indices], cus, access=access, **settings)
        return record_script(scenario, channels[:, indices], levels[:, indices])

    expected = record_subset("present.csv", np.flatnonzero(is_kept), cus[:2])
    actual = record_subset("all.csv", np.arange(len(pairs)), cus)
    if absent_cu_count:  # An absent CU leaves a free channel, which raises the reference's gain.
        del actual["policy"].metrics["score"], expected["policy"].metrics["score"]
    for name in ["policy"] if absent_cu_count else expected:
        assert actual[name].to_dict() == pytest.approx(expected[name].to_dict())
        for key, means in expected[name].links.items():
            assert_allclose(np.ma.masked_invalid(actual[name].links[key]).compressed(), means[np.isfinite(means)])


@pytest.mark.parametrize("cause", ["absent", "no data"])
def test_perfectly_served_pairs_have_full_access_and_fairness(tmp_path, cause):
    """Of 4 pairs, two are active throughout, one in the first 3 slots, and one never."""
    spans = [ALWAYS, ALWAYS, (0, 0.025), NEVER] if cause == "absent" else [ALWAYS] * 4
    traffic = {"model": lambda arrivals: np.array([[1, 1, arrivals.slot < 3, 0]])} if cause == "no data" else None
    pairs = [(span, (-450, 10 * index)) for index, span in enumerate(spans)]
    result = record_own_channels(build_scenario(tmp_path / "a.csv", pairs, [(ALWAYS, (40, 5))] * 4, traffic=traffic))
    names = "access_rate", "jain_index", "starved_share", "collision_rate"
    assert [result.to_dict()[name] for name in names] == pytest.approx([1, 1, 0, 0])
    assert_allclose(result.links["pair_access_rate"], [[1, 1, 1, np.nan]])
    assert_allclose(result.links["pair_rate"] / result.links["pair_rate"][0, 0], [[1, 1, 1, np.nan]])


def test_starvation_and_outage_are_shares_of_present_devices(tmp_path):
    """Pair 1 is beside the BS, so it fails and puts CU 1 into outage. Pair 2 and CU 2 are absent."""
    pairs = [(ALWAYS, (-450, 0)), (ALWAYS, (10, 0)), (NEVER, (0, 300))]
    cus = [(ALWAYS, (40, 5)), (ALWAYS, (0, 450)), (NEVER, (40, 5))]
    result = record_own_channels(build_scenario(tmp_path / "a.csv", pairs, cus))
    assert [result.to_dict()[name] for name in ("starved_share", "jain_index", "cu_outage")] == [0.5] * 3
    assert_allclose(result.links["cu_outage"], [[0, 1, np.nan]])
