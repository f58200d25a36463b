"""Conversion between NED and geodetic coordinates on the WGS 84 ellipsoid, as in AirSim's line-of-sight calls."""

import math

import numpy as np

from .....core.arrays import FloatArray
from .poses import Struct
from .settings_file import GeoPointSection

EQUATORIAL_RADIUS_M = 6_378_137
_ECCENTRICITY_SQUARED = 6.69437999014e-3


def convert_to_ned(point: Struct, origin: GeoPointSection) -> FloatArray:
    """Return the NED position of a GeoPoint in the tangent plane at `origin`."""
    offset = _convert_to_ecef(point["latitude"], point["longitude"], point["altitude"]) - _get_ecef_origin(origin)
    return _get_ned_axes(origin) @ offset


def convert_to_geodetic(ned: FloatArray, origin: GeoPointSection) -> Struct:
    """Invert `convert_to_ned`, for positions within a few kilometres of the ellipsoid."""
    x, y, z = (_get_ecef_origin(origin) + ned @ _get_ned_axes(origin)).tolist()
    axis_distance = math.hypot(x, y)
    latitude = math.atan2(z, axis_distance * (1 - _ECCENTRICITY_SQUARED))
    for _ in range(3):
        latitude = math.atan2(
            z + _ECCENTRICITY_SQUARED * _get_normal_radius(latitude) * math.sin(latitude), axis_distance
        )
    surface_m = EQUATORIAL_RADIUS_M**2 / _get_normal_radius(latitude)
    altitude = axis_distance * math.cos(latitude) + z * math.sin(latitude) - surface_m
    return {"latitude": math.degrees(latitude), "longitude": math.degrees(math.atan2(y, x)), "altitude": altitude}


def _get_normal_radius(latitude: float) -> float:
    return EQUATORIAL_RADIUS_M / math.sqrt(1 - _ECCENTRICITY_SQUARED * math.sin(latitude) ** 2)


def _convert_to_ecef(latitude_deg: float, longitude_deg: float, altitude: float) -> FloatArray:
    latitude, longitude = math.radians(latitude_deg), math.radians(longitude_deg)
    radius = _get_normal_radius(latitude)
    axis_distance = (radius + altitude) * math.cos(latitude)
    z = (radius * (1 - _ECCENTRICITY_SQUARED) + altitude) * math.sin(latitude)
    return np.array([axis_distance * math.cos(longitude), axis_distance * math.sin(longitude), z])


def _get_ecef_origin(origin: GeoPointSection) -> FloatArray:
    return _convert_to_ecef(origin.Latitude, origin.Longitude, origin.Altitude)


def _get_ned_axes(origin: GeoPointSection) -> FloatArray:
    latitude, longitude = math.radians(origin.Latitude), math.radians(origin.Longitude)
    sin_lat, cos_lat = math.sin(latitude), math.cos(latitude)
    sin_lon, cos_lon = math.sin(longitude), math.cos(longitude)
    north, east = [-sin_lat * cos_lon, -sin_lat * sin_lon, cos_lat], [-sin_lon, cos_lon, 0]
    return np.array([north, east, [-cos_lat * cos_lon, -cos_lat * sin_lon, -sin_lat]])
