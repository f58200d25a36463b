"""Actions map a policy's output to a command. The same code runs in training and on board."""

from ..config.control_mode import ControlMode
from .base import Action, Command, OwnState
from .low_level import AttitudeAction, BodyRateAction, MotorAction
from .velocity import DiscreteAction, VelocityAction

__all__ = ["ACTIONS", "Action", "Command", "ControlMode", "DiscreteAction", "OwnState", "VelocityAction"]

ACTIONS: dict[str, type[Action]] = {
    "velocity": VelocityAction,
    "discrete": DiscreteAction,
    "attitude": AttitudeAction,
    "body_rate": BodyRateAction,
    "motor": MotorAction,
}
