"""Ranges for `Rays` sensors, from AirSim's lidar point clouds.

AirSim's distance sensors are unsuitable, because they tilt with the body and add 0.2 m of noise.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from .....core.arrays import FloatArray
from .....core.errors import SkysweepError
from ....simulator import Rays, Sensors
from ..protocol.poses import Struct, rotate_axes, to_array, to_euler_angles, to_rotation_matrix
from ..protocol.settings_file import LIDAR_TYPE, SensorSection
from ..settings_generator import PREFIX
from .api import AirSimClient
from .camera_assignment import SETTINGS_HINT

REFRESH_S = 0.21  # time until a scan that began after a teleport is available, at 10 scans per second
_BODY_HALF_SIZE = np.array([0.55, 0.55, 0.25])  # half the size of AirSim's quadrotor, with its propellers
_MAX_AGE_S = 0.25
_MATCH_TOLERANCE = 0.6  # fraction of the angle between two rays; above 0.5 because the lidar tilts


class LidarReader:
    def __init__(self, client: AirSimClient, sensors: Mapping[str, Sensors]) -> None:
        """`sensors` is by vehicle."""
        self._client = client
        self._rays = {name: rays for carried in sensors.values() for name, rays in carried.rays.items()}
        self._lidars = {
            (vehicle, name): self._select_lidar(vehicle, name) for vehicle in sensors for name in sensors[vehicle].rays
        }

    def _select_lidar(self, vehicle: str, name: str) -> tuple[str, SensorSection]:
        rays, lidars = self._rays[name], self._client.settings.sensors(vehicle, LIDAR_TYPE)
        for lidar, section in sorted(lidars.items(), key=lambda item: item[0] != PREFIX + name):
            covers = section.VerticalFOVLower <= rays.pitch_deg <= section.VerticalFOVUpper
            if lidar.startswith(PREFIX) and covers and section.Range >= rays.range_m:
                return lidar, section
        raise SkysweepError(
            f"{vehicle} at {self._client.address} has no sensor {PREFIX}{name} that reaches {rays.range_m:g} m; "
            + SETTINGS_HINT
            + (f", given --lidar-beams {len(rays.bearings_deg)} --lidar-range {rays.range_m:g}" * (name == "lidar"))
        )

    def read_ranges(
        self, states: Mapping[str, Struct], spawns: Mapping[str, FloatArray]
    ) -> dict[tuple[str, str], FloatArray]:
        """Return the ranges by (vehicle, sensor name). Points on the vehicles in `spawns` are ignored."""
        lidars = {key: lidar for key, lidar in self._lidars.items() if key[0] in states}
        clouds = self._client.call_each("getLidarData", [(lidar[0], key[0]) for key, lidar in lidars.items()])
        bodies = {vehicle: state["kinematics_estimated"] for vehicle, state in states.items()}
        positions = {name: to_array(body["position"]) + spawns[name] for name, body in bodies.items() if name in spawns}
        ranges = {}
        for ((vehicle, name), (_, section)), cloud in zip(lidars.items(), clouds, strict=True):
            offsets = self._transform_points(section, states[vehicle], cloud) - to_array(bodies[vehicle]["position"])
            others = [position - positions[vehicle] for other, position in positions.items() if other != vehicle]
            heading = to_euler_angles(to_rotation_matrix(bodies[vehicle]["orientation"]))[2]
            ranges[vehicle, name] = compute_beam_ranges(
                offsets, self._rays[name], heading, self._get_ray_spacing(section), others
            )
        return ranges

    def _transform_points(self, section: SensorSection, state: Struct, cloud: Struct) -> FloatArray:
        """Return the points of `cloud` in NED, relative to the vehicle's spawn point."""
        is_full_scan, points = self._client.dialect.has_full_scans, np.array(cloud["point_cloud"], float)
        points = points[: len(points) // 3 * 3].reshape(-1, 3)  # an empty cloud may come as a single zero
        points = points[points.any(axis=1)]
        if is_full_scan or section.DataFrame == "SensorLocalFrame":
            points = points @ to_rotation_matrix(cloud["pose"]["orientation"]).T + to_array(cloud["pose"]["position"])
        if not is_full_scan:
            return points
        # Cosys-AirSim's rays hit their own vehicle, and its scan omits the vehicle's pose at scan time.
        points, body = points[(np.abs(points) > _BODY_HALF_SIZE).any(axis=1)], state["kinematics_estimated"]
        age_s = (state["timestamp"] - cloud["time_stamp"]) / 1e9 + 0.5 / max(section.RotationsPerSecond, 1)
        age_s = min(max(age_s, 0), _MAX_AGE_S)
        axes = rotate_axes(to_rotation_matrix(body["orientation"]), -age_s * to_array(body["angular_velocity"]))
        return points @ axes.T + to_array(body["position"]) - age_s * to_array(body["linear_velocity"])

    def _get_ray_spacing(self, section: SensorSection) -> tuple[float, float]:
        """Return the horizontal and vertical angles between the lidar's rays, in radians."""
        channels = section.NumberOfChannels
        rays_per_rotation = section.PointsPerSecond / channels / max(section.RotationsPerSecond, 1)
        rays_per_rotation = section.MeasurementsPerCycle if self._client.dialect.has_full_scans else rays_per_rotation
        vertical_deg = (section.VerticalFOVUpper - section.VerticalFOVLower) / max(channels - 1, 1)
        return math.tau / max(rays_per_rotation, 1), math.radians(max(vertical_deg, 1))


def compute_beam_ranges(
    offsets: FloatArray, rays: Rays, heading: float, spacing: tuple[float, float], others: Sequence[FloatArray] = ()
) -> FloatArray:
    """Return each beam's range from the angularly nearest of `offsets` (NED from the vehicle), or infinity.

    A point cloud omits rays without a hit, so points beyond `_MATCH_TOLERANCE` of a beam are not matched to it.
    """
    distance, pitch = np.linalg.norm(offsets, axis=1), math.radians(rays.pitch_deg)
    elevation_error = np.arctan2(-offsets[:, 2], np.hypot(offsets[:, 0], offsets[:, 1])) - pitch
    usable = np.flatnonzero((np.abs(elevation_error) <= _MATCH_TOLERANCE * spacing[1]) & (distance <= rays.range_m))
    if len(others):
        usable = usable[(np.abs(offsets[usable, None] - np.array(others)) > _BODY_HALF_SIZE).any(axis=2).all(axis=1)]
    if not len(usable):
        return np.full(len(rays.bearings_deg), np.inf)
    bearing = np.arctan2(offsets[usable, 1], offsets[usable, 0]) - heading
    bearing_error = ((bearing - np.radians(rays.bearings_deg)[:, None] + math.pi) % math.tau - math.pi) * math.cos(
        pitch
    )
    angular_error = np.where(
        np.abs(bearing_error) <= _MATCH_TOLERANCE * spacing[0], np.hypot(bearing_error, elevation_error[usable]), np.inf
    )
    return np.where(np.isfinite(angular_error.min(axis=1)), distance[usable][angular_error.argmin(axis=1)], np.inf)
