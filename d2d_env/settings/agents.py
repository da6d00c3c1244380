"""The agents' observations, rewards and actions."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from d2d_env.core.plugins import Plugin, require_known
from d2d_env.settings import Inapplicable, ScenarioPart

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario


class ObservationSettings(ScenarioPart):
    """What each pair observes. The CSI error is log-normal, and independent for each link, SINR and slot."""

    csi_error_db: float = Field(0, ge=0, le=30)
    csi_delay_slots: int = Field(0, ge=0, le=1000)
    observation: Plugin = "local"
    num_reports: int = Field(5, ge=1, le=100)

    @staticmethod
    def check_consistency(scenario: Scenario) -> None:
        require_known("observation", scenario.observation, ["local", "paper", "reports"])
        if scenario.observation == "paper" and not scenario.cus_per_channel:
            raise ValueError("observation='paper' holds the CUs' SINRs, but this network has no CUs")
        if scenario.observes_reports and not scenario.pairs_interfere:
            raise ValueError("observation='reports' holds interference between pairs; access='collision' has none")

    @staticmethod
    def list_inapplicable(scenario: Scenario) -> Inapplicable:
        if not scenario.observes_reports:
            yield ["num_reports"], f"observation is {scenario.observation!r}, not 'reports'"

    @property
    def observes_reports(self) -> bool:
        """Whether a pair observes its neighbours' reports."""
        return self.observation == "reports"


def get_default_reward(traffic: Any) -> str:
    """Return the reward of a scenario in which neither the user nor the preset names one."""
    return "marginal" if traffic is None else "queue"


class RewardSettings(ScenarioPart):
    """The penalties and `delivery_reward` are in bit/s/Hz."""

    reward: Plugin = "marginal"
    collision_penalty: float = Field(5.0, ge=0)
    failure_penalty: float = Field(0.2, ge=0)
    delivery_reward: float = Field(10.0, ge=0)  # The most that a CU can lose under the default SINR cap.
    delay_penalty: float = Field(5.0, ge=0)

    @staticmethod
    def check_consistency(scenario: Scenario) -> None:
        require_known("reward", scenario.reward, ["marginal", "paper", "queue"])
        if scenario.reward == "queue" and scenario.traffic is None:
            raise ValueError("reward='queue' needs traffic")

    @staticmethod
    def list_inapplicable(scenario: Scenario) -> Inapplicable:
        unused_penalty = "collision_penalty" if scenario.reward == "paper" else "failure_penalty"
        yield [unused_penalty], f"reward is {scenario.reward!r}"
        if scenario.access == "sharing":
            yield ["collision_penalty"], "access='sharing' has no collisions"
        if scenario.num_pairs == 1:
            yield ["collision_penalty"], "num_pairs is 1"
        if scenario.traffic is None:  # With traffic, the score, the actor and the baselines read them under any reward.
            yield ["delivery_reward", "delay_penalty"], "traffic is None"


class ActionSettings(ScenarioPart):
    """The action space, and the neighbourhood of the mean action."""

    action_mode: Literal["flat", "factored"] = "flat"
    allow_silence: bool = True
    num_neighbors: int | None = Field(None, ge=1)

    @staticmethod
    def list_inapplicable(scenario: Scenario) -> Inapplicable:
        if scenario.num_pairs <= 2:
            yield ["num_neighbors"], f"num_pairs is {scenario.num_pairs}, so every other pair is a neighbour"
