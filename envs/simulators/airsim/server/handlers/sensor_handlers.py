"""Handlers of the calls that read sensors other than cameras. No sensor has noise."""

import math

import numpy as np

from ......core.arrays import FloatArray
from .....config.vehicle_config import GRAVITY
from .....geometry.primitives import CENTRE, COLOUR, HALF
from ...protocol.poses import (
    FLIP,
    Struct,
    compute_specific_force,
    make_pose,
    make_rotation_matrix,
    make_vector,
    to_array,
    to_euler_angles,
    to_rotation_matrix,
)
from ...protocol.settings_file import DISTANCE_TYPE, LIDAR_TYPE, SensorSection
from ..physics import GROUND, cast_rays
from ..service import Service, rpc_method
from ..simulation_state import CallError
from ..vehicle_state import VehicleState, get_attitude

_SCAN_S, _MAX_SCAN_POINTS = 0.1, 100_000
# The earth's field as a dipole: its strength at its own equator, and the latitude and longitude of its north end.
_FIELD_GAUSS, _MAGNETIC_POLE = 0.2994, np.radians((80.3, -72.6))
_AIR_GAS_CONSTANT = 287.053


class SensorHandlers(Service):
    @rpc_method("getImuData")
    def read_imu(self, sensor: str, name: str) -> Struct:
        state = self.get_vehicle(name).get_kinematics()
        force = compute_specific_force(to_array(state["linear_acceleration"]), to_rotation_matrix(state["orientation"]))
        angular_state = {key: state[key] for key in ("orientation", "angular_velocity")}
        return {"time_stamp": self.level.now_ns} | angular_state | {"linear_acceleration": make_vector(force)}

    @rpc_method("getBarometerData")
    def read_barometer(self, sensor: str, name: str) -> Struct:
        altitude = self.level.to_geo_point(self.get_vehicle(name).body)["altitude"]
        return {
            "time_stamp": self.level.now_ns,
            "altitude": altitude,
            "pressure": _compute_atmosphere(altitude)[0],
            "qnh": 1013.25,
        }

    @rpc_method("getMagnetometerData")
    def read_magnetometer(self, sensor: str, name: str) -> Struct:
        body = self.get_vehicle(name).body
        axes = make_rotation_matrix(get_attitude(body))
        field = make_vector(_compute_magnetic_field(self.level.to_geo_point(body)) @ axes)
        return {"time_stamp": self.level.now_ns, "magnetic_field_body": field, "magnetic_field_covariance": []}

    @rpc_method("getGpsData")
    def read_gps(self, sensor: str, name: str) -> Struct:
        vehicle, now_ns = self.get_vehicle(name), self.level.now_ns
        location, velocity = self.level.to_geo_point(vehicle.body), vehicle.get_kinematics()["linear_velocity"]
        fix = {"geo_point": location, "eph": 0.1, "epv": 0.1, "velocity": velocity, "fix_type": 3}
        return {"time_stamp": now_ns, "gnss": fix | {"time_utc": now_ns // 1000}, "is_valid": True}

    @rpc_method("simGetGroundTruthEnvironment")
    def get_environment(self, name: str) -> Struct:
        vehicle = self.get_sim_vehicle(name)
        pressure, kelvin = _compute_atmosphere((location := self.level.to_geo_point(vehicle.body))["altitude"])
        return {
            "position": make_vector(vehicle.to_local(vehicle.body[:3])),
            "geo_point": location,
            "gravity": make_vector((0, 0, GRAVITY)),
            "air_pressure": pressure,
            "temperature": kelvin,
            "air_density": pressure / _AIR_GAS_CONSTANT / kelvin,
        }

    def _get_sensor_section(self, vehicle: VehicleState, sensor: str, kind: int, title: str) -> SensorSection:
        sections = self.level.settings.sensors(vehicle.name, kind)
        if (section := sections.get(sensor or next(iter(sections), ""))) is None:
            raise CallError(f"No {title} with name {sensor} exist on vehicle")
        return section

    @rpc_method("getDistanceSensorData")
    def read_distance(self, sensor: str, name: str) -> Struct:
        vehicle = self.get_vehicle(name)
        section = self._get_sensor_section(vehicle, sensor, DISTANCE_TYPE, "distance sensor")
        origin, axes = _get_sensor_pose(section, vehicle.body)
        distances, _ = cast_rays(self.level.get_visible_solids(vehicle.name)[1], origin, FLIP * axes.T[:1].copy())
        return {
            "time_stamp": self.level.now_ns,
            "distance": float(min(distances[0], section.MaxDistance)),
            "min_distance": float(section.MinDistance),
            "max_distance": float(section.MaxDistance),
            "relative_pose": make_pose(section.position, section.attitude),
        }

    @rpc_method("getLidarData")
    def read_lidar(self, sensor: str, name: str) -> Struct:
        vehicle, is_full_scan = self.get_vehicle(name), self.dialect.has_full_scans
        section = self._get_sensor_section(vehicle, sensor, LIDAR_TYPE, "lidar")
        time_ns, body = self.level.get_last_scan(vehicle) if is_full_scan else (self.level.now_ns, vehicle.body)
        (origin, axes), beams = _get_sensor_pose(section, body), _build_lidar_rays(section, is_full_scan)
        names, solids = self.level.get_visible_solids(vehicle.name)
        gaps = np.linalg.norm(solids[:, CENTRE:HALF] - origin, axis=1) - np.linalg.norm(solids[:, HALF:COLOUR], axis=1)
        near = np.flatnonzero(gaps <= section.Range)
        distances, hits = cast_rays(solids[near], origin, beams @ axes.T * FLIP)
        found = distances <= section.Range
        points, reply = beams * np.where(found, distances, 0)[:, None], {"time_stamp": time_ns}
        labels = {GROUND: "Ground"} | {index: names[row] for index, row in enumerate(near)}
        if is_full_scan:
            truth = [labels[hit] if seen else "out_of_range" for hit, seen in zip(hits.tolist(), found, strict=True)]
            mount = make_pose(section.position, section.attitude)
            return reply | {"point_cloud": points.ravel().tolist(), "groundtruth": truth, "pose": mount}
        points = points[found]
        if section.DataFrame != "SensorLocalFrame":
            points = points @ axes.T + vehicle.to_local(origin)
        ids = {hit: self.level.get_segmentation_id(label) for hit, label in labels.items()}
        new_pose = make_pose(vehicle.to_local(origin), to_euler_angles(axes))
        segments = [ids[hit] for hit in hits[found].tolist()]
        return reply | {"point_cloud": points.ravel().tolist(), "pose": new_pose, "segmentation": segments}

    @rpc_method("simTestLineOfSightToPoint")
    def check_sight_to_point(self, point: Struct, name: str) -> bool:
        vehicle = self.get_sim_vehicle(name)
        return self._is_clear(vehicle.body[:3].copy(), self.level.from_geo_point(point), vehicle.name)

    @rpc_method("simTestLineOfSightBetweenPoints")
    def check_sight_between_points(self, first: Struct, second: Struct) -> bool:
        return self._is_clear(self.level.from_geo_point(first), self.level.from_geo_point(second))

    def _is_clear(self, start: FloatArray, end: FloatArray, viewer: str = "") -> bool:
        """As in AirSim, vehicles other than `viewer` block the line too."""
        return bool(cast_rays(self.level.get_visible_solids(viewer)[1], start, (end - start)[None])[0][0] >= 1)


def _get_sensor_pose(section: SensorSection, body: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return a sensor's position in the level and its axes."""
    axes = make_rotation_matrix(get_attitude(body))
    return body[:3] + FLIP * (axes @ section.position), axes @ make_rotation_matrix(section.attitude)


def _compute_atmosphere(altitude: float) -> tuple[float, float]:
    """Return the standard atmosphere's pressure in pascals and temperature in kelvins."""
    ratio = max(1 - 2.25577e-5 * altitude, 1e-6)
    return 101_325 * ratio**5.25588, 288.15 * ratio


def _compute_magnetic_field(location: Struct) -> FloatArray:
    """Return the NED magnetic field at `location`, in gauss."""
    latitude = math.radians(location["latitude"])
    relative_longitude = _MAGNETIC_POLE[1] - math.radians(location["longitude"])
    along, across = math.sin(_MAGNETIC_POLE[0]), math.cos(_MAGNETIC_POLE[0])
    north = along * math.cos(latitude) - across * math.sin(latitude) * math.cos(relative_longitude)
    up = along * math.sin(latitude) + across * math.cos(latitude) * math.cos(relative_longitude)
    return _FIELD_GAUSS * np.array([north, across * math.sin(relative_longitude), 2 * up])


def _build_lidar_rays(section: SensorSection, is_full_scan: bool) -> FloatArray:
    """Return unit vectors in the lidar frame for a full rotation, or for the sweep between two sensor updates."""
    channels = int(section.NumberOfChannels)
    points = section.MeasurementsPerCycle * channels if is_full_scan else section.PointsPerSecond * _SCAN_S
    sweep_deg = 360 if is_full_scan else 360 * section.RotationsPerSecond * _SCAN_S
    bearings = np.linspace(0, sweep_deg, round(min(points, _MAX_SCAN_POINTS) / channels), endpoint=False)
    first, last = section.HorizontalFOVStart, section.HorizontalFOVEnd
    bearings = bearings[(bearings - first) % 360 <= ((last - first) % 360 or 360)]
    elevations = np.linspace(section.VerticalFOVUpper, section.VerticalFOVLower, channels)
    up, around = (np.radians(grid.ravel()) for grid in np.meshgrid(elevations, bearings, indexing="ij"))
    return np.column_stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), -np.sin(up)])
