"""Scripts: rules that fly a mission without learning, for a trained team to be measured against."""

from .avoidance import VelocityObstacles
from .base import Script
from .coverage import LawnmowerPolicy
from .go_to_goal import GoToGoalPolicy
from .pursuit import Pursuit
from .pursuit_evasion import Evade, Intercept
from .racing import RacingLinePolicy

SCRIPTS: dict[str, type[Script]] = {
    "intercept": Intercept,
    "evade": Evade,
    "lanes": LawnmowerPolicy,
    "pursuit": Pursuit,
    "velocity-obstacles": VelocityObstacles,
    "straight": GoToGoalPolicy,
    "racing-line": RacingLinePolicy,
}

__all__ = ["SCRIPTS", "Script"]
