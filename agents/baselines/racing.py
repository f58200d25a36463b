"""For `race`: a minimum-jerk trajectory through the gates, timed to the thrust limit, and a geometric controller."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from ...core.arrays import FloatArray, IntArray
from ...envs.config.vehicle_config import GRAVITY
from ...envs.geometry.transforms import compute_norms, to_world
from ...envs.missions import Race
from ...envs.scene.scenario import Scenario
from ...envs.sensors.sensor_set import Observation
from .base import Script

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

_GRAVITY = np.array([0, 0, GRAVITY])
_SAMPLES_PER_LEG = 24
_PENALTY = 300.0  # seconds per squared violation of a constraint
_GROUND_CLEARANCE_M = 0.5


class RacingLinePolicy(Script):
    """It knows the track, as a trained policy does, and finds its own pose from the gates that it observes."""

    needs: ClassVar[dict[str, Any]] = {
        "mission.kind": "race",
        "mission.random_start_fraction": 0,
        "sensors.body_motion.kind": "body_motion",
        "sensors.gates.kind": "gates",
        "action.kind": "body_rate",
    }
    remembers: ClassVar[int] = 5  # the step count, the number of gates passed, and the last position

    thrust_fraction: float = Field(1.125, gt=0.4, le=1.5)
    """The trajectory's peak thrust, as a fraction of the maximum. Feedback recovers from a brief excess."""
    max_crossing_deg: float = Field(50, gt=0, lt=90)
    """The largest angle between the trajectory and a gate's heading."""
    position_gain: PositiveFloat = 30
    """Acceleration per position error, in 1/s^2."""
    velocity_gain: PositiveFloat = 10
    """Acceleration per velocity error, in 1/s."""
    attitude_gain: PositiveFloat = 14
    """Body rate per attitude error, in 1/s."""
    lead_s: NonNegativeFloat = 0.03
    """The feedforward terms are taken this far ahead, to make up for the lag of the motors and the rate loop."""

    def act(self, seen: Observation, uav: IntArray, memory: FloatArray, scenario: Scenario) -> FloatArray:
        mission, vehicle = scenario.mission, scenario.vehicle
        assert isinstance(mission, Race)
        max_acceleration = GRAVITY / vehicle.hover_thrust
        trajectory = plan_trajectory(
            mission, scenario.uavs.starts[0], self.thrust_fraction * max_acceleration, self.max_crossing_deg
        )
        position, velocity, axes = _estimate_state(seen, memory, np.array(mission.get_gate_poses()))
        time_s = np.minimum(memory[:, 0] * scenario.step_s, trajectory.t[-1])
        memory[:, 0] += 1

        feedback = self.position_gain * (trajectory(time_s) - position)
        feedback += self.velocity_gain * (trajectory(time_s, 1) - velocity)
        force, early_force = (trajectory(time_s + lead_s, 2) + _GRAVITY + feedback for lead_s in (0, self.lead_s))
        magnitude = np.maximum(compute_norms(force), 1.0)[:, None]
        direction = force / magnitude
        jerk = trajectory(time_s + self.lead_s, 3)
        turn = (jerk - direction * (direction * jerk).sum(axis=1, keepdims=True)) / magnitude
        forward, right, _ = np.einsum("nij,ni->jn", axes, turn + self.attitude_gain * direction)
        thrust = (early_force * axes[..., 2]).sum(axis=1) / max_acceleration - vehicle.hover_thrust
        thrust /= np.where(thrust > 0, 1 - vehicle.hover_thrust, vehicle.hover_thrust)
        max_roll_rate, max_pitch_rate, _ = vehicle.controller.max_rate_rad_s
        return np.column_stack([right / max_roll_rate, -forward / max_pitch_rate, np.zeros(len(uav)), thrust])


def _estimate_state(seen: Observation, memory: FloatArray, poses: FloatArray) -> tuple[FloatArray, ...]:
    """Return the position, the velocity and the body's axes (n, 3, 3) in the world, and count the gates passed."""
    gates, rows = seen["gates"].astype(float).reshape(-1, 6, 3), np.arange(len(memory))
    candidates = poses[(memory[:, 1:2].astype(int) + np.arange(2)) % len(poses)]
    positions = candidates[..., :3] - to_world(gates[:, [4, 4]], candidates[..., 3])
    has_passed = compute_norms(positions - memory[:, None, 2:]).argmin(axis=1) * (memory[:, 0] > 0)
    memory[:, 1] += has_passed
    memory[:, 2:], heading = positions[rows, has_passed], candidates[rows, has_passed, 3]
    normal, up = gates[:, 2], seen["body_motion"][:, 3:6]
    axes_in_gate = np.stack([normal, np.cross(up, normal), up], axis=-1)
    axes = to_world(axes_in_gate, heading[:, None]).swapaxes(1, 2)
    return memory[:, 2:], to_world(gates[:, 5], heading), axes


@lru_cache(maxsize=8)
def plan_trajectory(
    mission: Race, start: tuple[float, float, float], max_acceleration: float, max_crossing_deg: float
) -> BSpline:
    """Return the quintic spline through the gates' centres whose leg times minimise the time at the last gate."""
    from scipy.interpolate import make_interp_spline  # slow to import, and every config loads this module
    from scipy.optimize import minimize

    poses = np.take(mission.get_gate_poses(), range(mission.get_gate_count()), axis=0, mode="wrap")
    points = np.vstack([start, poses[:, :3]])
    normals = np.column_stack([np.cos(poses[:, 3]), np.sin(poses[:, 3]), np.zeros(len(poses))])
    zero = np.zeros(3)
    ends = [(1, zero), (2, zero)], [(3, zero), (4, zero)]  # from a hover, to a finish at any speed

    def make_spline(log_durations: FloatArray) -> BSpline:
        return make_interp_spline(np.append(0, np.exp(log_durations).cumsum()), points, k=5, bc_type=ends)

    def compute_cost(log_durations: FloatArray) -> float:
        spline = make_spline(log_durations)
        knots_s = spline.t[5:-5]
        time_s = np.linspace(knots_s[:-1], knots_s[1:], _SAMPLES_PER_LEG, endpoint=False).ravel()
        velocity = spline(knots_s[1:], 1)
        violations = (
            compute_norms(spline(time_s, 2) + _GRAVITY) / max_acceleration - 1,
            _GROUND_CLEARANCE_M - spline(time_s)[:, 2],
            np.cos(np.radians(max_crossing_deg)) - (velocity * normals).sum(axis=1) / compute_norms(velocity),
        )
        return float(knots_s[-1] + _PENALTY * sum((np.maximum(one, 0) ** 2).sum() for one in violations))

    durations = 2 * np.sqrt(np.maximum(compute_norms(np.diff(points, axis=0)), 3) / (max_acceleration - GRAVITY))
    result = minimize(compute_cost, np.log(durations), method="SLSQP", bounds=[(-3, 3)] * len(poses), tol=1e-4)
    return make_spline(result.x)
