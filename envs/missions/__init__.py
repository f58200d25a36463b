"""Missions: what to draw for an episode, what moves, and how flights are rewarded and end."""

from ..layouts.layout_builder import furnish, spread_starts, target_at
from ..state import State
from .base import Mission
from .city import City
from .follow import Follow
from .goal import Goal
from .marker import Marker
from .pursuit_evasion import PursuitEvasion
from .race import Race
from .search import Search
from .swarm import Swarm
from .terms import Ending, Reward, ending, reward
from .warehouse import Warehouse

MISSIONS: dict[str, type[Mission]] = {
    "marker": Marker,
    "pursuit-evasion": PursuitEvasion,
    "goal": Goal,
    "search": Search,
    "follow": Follow,
    "swarm": Swarm,
    "city": City,
    "race": Race,
    "warehouse": Warehouse,
}

__all__ = [
    "MISSIONS",
    "City",
    "Ending",
    "Follow",
    "Goal",
    "Marker",
    "Mission",
    "PursuitEvasion",
    "Race",
    "Reward",
    "Search",
    "State",
    "Swarm",
    "Warehouse",
    "ending",
    "furnish",
    "reward",
    "spread_starts",
    "target_at",
]
