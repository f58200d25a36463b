"""A camera's settings in the form that compiled code takes, and the view that they give a UAV."""

import math
from typing import NamedTuple, Self

from ....core.arrays import FloatArray
from ....core.jit import unmanaged
from ...dynamics.columns import PITCH, ROLL, YAW
from ...readings import Imager, Rays
from ...rendering.projection import View, make_view, rotate_view_up

ALL_AGENTS = (0, 2**30)


class CameraParameters(NamedTuple):
    width: int
    height: int
    half_width: float  # the tangent of half the horizontal field of view
    pitch: float
    stabilised: bool
    range_m: float
    hides_targets: bool
    agents: tuple[int, int]  # the first and end indices of the UAVs that carry the camera

    @classmethod
    def from_imager(cls, camera: Imager) -> Self:
        return cls(
            width=int(camera.width),
            height=int(camera.height),
            half_width=math.tan(math.radians(camera.fov_deg) / 2),
            pitch=math.radians(camera.pitch_deg),
            stabilised=bool(camera.stabilised),
            range_m=float(camera.range_m) if camera.kind == "depth" else math.inf,
            hides_targets=bool(camera.hides_targets),
            agents=get_agent_range(camera),
        )


def get_agent_range(sensor: Imager | Rays) -> tuple[int, int]:
    """Return the first and end indices of the UAVs that carry `sensor`."""
    agents = sensor.agents
    return ALL_AGENTS if agents is None else (agents.start, agents.stop)


@unmanaged
def make_uav_view(state: FloatArray, camera: CameraParameters) -> View:
    roll, pitch = (0.0, 0.0) if camera.stabilised else (state[ROLL], state[PITCH])
    eye = (state[0] + 0.0, state[1] + 0.0, state[2] + 0.0)  # widens float32 on a CPU, so that one `View` is compiled
    return rotate_view_up(make_view(eye, roll + 0.0, pitch + 0.0, state[YAW] + 0.0, camera.half_width), camera.pitch)
