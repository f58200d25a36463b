"""AirSim 1.8's calls and structs, and how its forks differ. The client and the server share these tables.

A type is the name of a scalar or of a struct, or `[name]` for a list. In Python a struct is always a dictionary.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

Fields = dict[str, str]
SCALARS: dict[str, Any] = {"bool": False, "int": 0, "float": 0.0, "double": 0.0, "str": "", "bin": b"", "nil": None}
SCENE, DEPTH_PLANAR, DEPTH_PERSPECTIVE, DEPTH_VIS, DISPARITY, SEGMENTATION, NORMALS, INFRARED = range(8)
IMAGE_TYPES = 10
SPARE_THREADS = 4  # the server has this many workers, and one more for each vehicle


def _parse_fields(text: str) -> Fields:
    """Parse `a b:float c:str` into ordered fields. A name without a type takes the type of the next one."""
    fields, kind = {}, ""
    for word in reversed(text.split()):
        name, _, own_kind = word.partition(":")
        fields[name] = kind = own_kind or kind
    return dict(reversed(fields.items()))


_STRUCTS = {
    "Vector2": "x_val y_val:float",
    "Vector": "x_val y_val z_val:float",
    "Quaternion": "w_val x_val y_val z_val:float",
    "Pose": "position:Vector orientation:Quaternion",
    "GeoPoint": "latitude longitude:double altitude:float",
    "YawMode": "is_rate:bool yaw_or_rate:float",
    "Kinematics": "position:Vector orientation:Quaternion "
    "linear_velocity angular_velocity linear_acceleration angular_acceleration:Vector",
    "Collision": "has_collided:bool penetration_depth:float time_stamp:int normal impact_point position:Vector "
    "object_name:str object_id:int",
    "RcData": "timestamp:int pitch roll throttle yaw left_z right_z:float switches:int vendor_id:str "
    "is_initialized is_valid:bool",
    "State": "collision:Collision kinematics_estimated:Kinematics gps_location:GeoPoint timestamp landed_state:int "
    "rc_data:RcData",
    "ImageRequest": "camera_name:str image_type:int pixels_as_float compress:bool",
    "Image": "image_data_uint8:bin image_data_float:[float] camera_position:Vector camera_name:str "
    "camera_orientation:Quaternion time_stamp:int message:str pixels_as_float compress:bool "
    "width height image_type:int",
    "Projection": "matrix:[[float]]",
    "CameraInfo": "pose:Pose fov:float proj_mat:Projection",
    "Box2": "min max:Vector2",
    "Box3": "min max:Vector",
    "Detection": "name:str geo_point:GeoPoint box2D:Box2 box3D:Box3 relative_pose:Pose",
    "Lidar": "time_stamp:int point_cloud:[float] pose:Pose segmentation:[int]",
    "Imu": "time_stamp:int orientation:Quaternion angular_velocity linear_acceleration:Vector",
    "Barometer": "time_stamp:int altitude pressure qnh:float",
    "Magnetometer": "time_stamp:int magnetic_field_body:Vector magnetic_field_covariance:[float]",
    "Distance": "time_stamp:int distance min_distance max_distance:float relative_pose:Pose",
    "Environment": "position:Vector geo_point:GeoPoint gravity:Vector air_pressure temperature air_density:float",
    "Gnss": "geo_point:GeoPoint eph epv:float velocity:Vector fix_type time_utc:int",
    "Gps": "time_stamp:int gnss:Gnss is_valid:bool",
}

# Argument types, then the result type. Fork-specific last arguments are in `ProtocolVariant.trailing_arguments`.
_CALLS = {
    "ping": "bool",
    "getServerVersion": "int",
    "getMinRequiredClientVersion": "int",
    "getSettingsString": "str",
    "listVehicles": "[str]",
    "reset": "nil",
    "simPause": "bool nil",
    "simIsPaused": "bool",
    "simContinueForTime": "float nil",
    "simContinueForFrames": "int nil",
    "simSetWind": "Vector nil",
    "simSetExtForce": "Vector nil",
    "simAddVehicle": "str str Pose str bool",
    "enableApiControl": "bool str nil",
    "isApiControlEnabled": "str bool",
    "armDisarm": "bool str bool",
    "cancelLastTask": "str nil",
    "takeoff": "float str bool",
    "land": "float str bool",
    "goHome": "float str bool",
    "hover": "str bool",
    "moveByVelocity": "float float float float int YawMode str bool",
    "moveByVelocityBodyFrame": "float float float float int YawMode str bool",
    "moveByVelocityZ": "float float float float int YawMode str bool",
    "moveByVelocityZBodyFrame": "float float float float int YawMode str bool",
    "moveByRollPitchYawZ": "float float float float float str bool",
    "moveByRollPitchYawThrottle": "float float float float float str bool",
    "moveByRollPitchYawrateZ": "float float float float float str bool",
    "moveByRollPitchYawrateThrottle": "float float float float float str bool",
    "moveByAngleRatesZ": "float float float float float str bool",
    "moveByAngleRatesThrottle": "float float float float float str bool",
    "moveByMotorPWMs": "float float float float float str bool",
    "moveToGPS": "float float float float float int YawMode float float str bool",
    "moveToPosition": "float float float float float int YawMode float float str bool",
    "moveToZ": "float float float YawMode float float str bool",
    "moveOnPath": "[Vector] float float int YawMode float float str bool",
    "rotateToYaw": "float float float str bool",
    "rotateByYawRate": "float float str bool",
    "getMultirotorState": "str State",
    "getHomeGeoPoint": "str GeoPoint",
    "getImuData": "str str Imu",
    "getBarometerData": "str str Barometer",
    "getGpsData": "str str Gps",
    "getMagnetometerData": "str str Magnetometer",
    "getDistanceSensorData": "str str Distance",
    "simGetGroundTruthEnvironment": "str Environment",
    "simTestLineOfSightToPoint": "GeoPoint str bool",
    "simTestLineOfSightBetweenPoints": "GeoPoint GeoPoint bool",
    "simGetWorldExtents": "[GeoPoint]",
    "simSetSegmentationObjectID": "str int bool bool",
    "simGetSegmentationObjectID": "str int",
    "getLidarData": "str str Lidar",
    "simGetGroundTruthKinematics": "str Kinematics",
    "simSetKinematics": "Kinematics bool str nil",
    "simGetVehiclePose": "str Pose",
    "simSetVehiclePose": "Pose bool str nil",
    "simGetCollisionInfo": "str Collision",
    "simGetImage": "str int str bin",
    "simGetImages": "[ImageRequest] str [Image]",
    "simGetCameraInfo": "str str CameraInfo",
    "simSetCameraPose": "str Pose str nil",
    "simSetCameraFov": "str float str nil",
    "simGetDetections": "str int str [Detection]",
    "simAddDetectionFilterMeshName": "str int str str nil",
    "simSetDetectionFilterRadius": "str int float str nil",
    "simClearDetectionMeshNames": "str int str nil",
    "simListAssets": "[str]",
    "simListSceneObjects": "str [str]",
    "simSpawnObject": "str str Pose Vector bool bool str",
    "simDestroyObject": "str bool",
    "simGetObjectPose": "str Pose",
    "simSetObjectPose": "str Pose bool bool",
    "simGetObjectScale": "str Vector",
    "simSetObjectScale": "str Vector bool",
    "simSetObjectMaterialFromTexture": "str str int bool",
}
# Calls that affect only Unreal's viewport, lighting or materials.
COSMETIC_CALLS = {
    "simPrintLogMessage": "str str int nil",
    "simEnableWeather": "bool nil",
    "simSetWeatherParameter": "int float nil",
    "simSetTimeOfDay": "bool str bool float float bool nil",
    "simSetLightIntensity": "str float bool",
    "simRunConsoleCommand": "str bool",
    "simSwapTextures": "str int int int [str]",
    "simSetObjectMaterial": "str str int bool",
    "simSetTraceLine": "[float] float str nil",
    "simFlushPersistentMarkers": "nil",
    "simPlotPoints": "[Vector] [float] float float bool nil",
    "simPlotLineStrip": "[Vector] [float] float float bool nil",
    "simPlotLineList": "[Vector] [float] float float bool nil",
    "simPlotArrows": "[Vector] [Vector] [float] float float float bool nil",
    "simPlotStrings": "[str] [Vector] float [float] float nil",
    "simPlotTransforms": "[Pose] float float float bool nil",
    "simPlotTransformsWithNames": "[Pose] [str] float float float [float] float nil",
}
_CALLS |= COSMETIC_CALLS
ARGUMENTS = {method: types.split()[:-1] for method, types in _CALLS.items()}
RESULTS = {method: types.split()[-1] for method, types in _CALLS.items()}

_CAMERA_CALLS = ("simGetImages", "simGetCameraInfo", "simSetCameraPose", "simSetCameraFov")
_ANNOTATED_CALLS = ("simGetImage", *(method for method in _CALLS if "Detection" in method))
_NOT_EXTERNAL = dict.fromkeys(_CAMERA_CALLS + _ANNOTATED_CALLS, (False,))


@dataclass(frozen=True, eq=False)
class ProtocolVariant:
    name: str
    title: str
    trailing_arguments: dict[str, tuple[Any, ...]]  # by method
    changed_structs: dict[str, str] = field(default_factory=dict)
    server_version: int = 1
    settings_version: float = 1.2
    arrays: bool = False  # structs are encoded as arrays in field order, not as maps
    bgr: bool = True
    has_full_scans: bool = False  # lidar points are in the sensor frame, misses are zeros, and the pose is the mount's
    has_external_force: bool = False  # it has `simSetExtForce`

    @cached_property
    def structs(self) -> dict[str, Fields]:
        return {name: _parse_fields(text) for name, text in (_STRUCTS | self.changed_structs).items()}

    def create_default(self, kind: str) -> Any:
        """Return the value that AirSim substitutes for an omitted `kind`."""
        if kind in self.structs:
            default = {name: self.create_default(part) for name, part in self.structs[kind].items()}
            return default | {"w_val": 1.0} if kind == "Quaternion" else default
        return SCALARS.get(kind, [])

    def encode(self, kind: str, value: Any) -> Any:
        """Convert `value` from AirSim 1.8's format to this dialect's."""
        if not self.changed_structs or kind.strip("[]") in SCALARS:
            return value
        if kind[0] == "[":
            return [self.encode(kind[1:-1], item) for item in value]
        parts = {
            name: self.encode(part, value[name] if name in value else self.create_default(part))
            for name, part in self.structs[kind].items()
        }
        return list(parts.values()) if self.arrays else parts

    def decode(self, kind: str, value: Any) -> Any:
        """Convert `value` from this dialect's format to dictionaries."""
        if not self.arrays or kind.strip("[]") in SCALARS:
            return value
        if kind[0] == "[":
            return [self.decode(kind[1:-1], item) for item in value]
        fields = self.structs[kind].items()
        return {name: self.decode(part, item) for (name, part), item in zip(fields, value, strict=False)}


AIRSIM = ProtocolVariant("airsim", "AirSim 1.8, or Colosseum up to 2.2", _NOT_EXTERNAL)
COLOSSEUM = ProtocolVariant(
    "colosseum",
    "Colosseum 2.3 or later",
    _NOT_EXTERNAL,
    {"State": _STRUCTS["State"] + " ready:bool ready_message:str can_arm:bool"},
    arrays=True,
)
COSYS = ProtocolVariant(
    "cosys",
    "Cosys-AirSim 3",
    dict.fromkeys(_ANNOTATED_CALLS, ("",)) | {"simGetObjectPose": (True,)},
    {
        "ImageRequest": _STRUCTS["ImageRequest"] + " annotation_name:str",
        "Image": _STRUCTS["Image"] + " annotation_name:str",
        "Lidar": "time_stamp:int point_cloud:[float] groundtruth:[str] pose:Pose",
    },
    server_version=4,
    settings_version=2.0,
    bgr=False,
    has_full_scans=True,
    has_external_force=True,
)
DIALECTS = {dialect.name: dialect for dialect in (AIRSIM, COLOSSEUM, COSYS)}
