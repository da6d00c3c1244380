"""The parts of `Scenario`. Each owns its settings, validates them, and says when they apply.

No part inherits from another, and none imports numba, SciPy or PettingZoo, so validation starts quickly.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from d2d_env.core.settings import Settings

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

Metres = Annotated[float, Field(gt=0, le=100_000)]

type Inapplicable = Iterable[tuple[list[str], str]]
"""Groups of setting names, each with the reason why they can have no effect. A nested key has a dotted name."""


class ScenarioPart(Settings):
    """A group of settings. Its two hooks take the whole scenario, because its conditions depend on other parts."""

    @staticmethod
    def check_consistency(scenario: Scenario) -> None:
        """Raise a `ValueError` if one of this part's settings contradicts another setting."""

    @staticmethod
    def list_inapplicable(scenario: Scenario) -> Inapplicable:
        """List this part's settings that no built-in model reads in `scenario`."""
        return ()
