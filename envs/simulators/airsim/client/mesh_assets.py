"""Selection and measurement of the build's static meshes for the three primitive shapes."""

import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from .....core.arrays import FloatArray
from ..config import Assets
from ..protocol.messages import SCENE
from ..protocol.poses import FLIP, make_pose, make_vector, to_array, to_rotation_matrix
from ..settings_generator import PREFIX
from .api import AirSimClient
from .rpc import RpcError

# Tried after a default name that the build lacks: Unreal's starter content, and the only box that Blocks packages.
_FALLBACK_ASSETS = {
    "Cube": ("1M_Cube", "Shape_Cube", "1M_Cube_Chamfer"),
    "Sphere": ("Shape_Sphere",),
    "Cylinder": ("Shape_Cylinder",),
}
_CAMERA, _PROBE_SCALES, _PROBE_COLOUR = "front_center", (0.15, 0.3), b"\xff\x00\xff"
_PROBE_OFFSET = np.array([3.0, 0, -0.4])  # from the camera, above the ground on which its vehicle may rest


@dataclass(frozen=True)
class Mesh:
    """Dimensions at scale 1, in metres north, east and up. The default is a centred 1 m cube."""

    asset: str
    size: FloatArray = field(default_factory=lambda: np.ones(3))
    centre: FloatArray = field(default_factory=lambda: np.zeros(3))  # from its pivot


def choose_asset(assets: Assets, shape: str, available_assets: Sequence[str]) -> str | None:
    name = getattr(assets, shape)
    names = (name, *_FALLBACK_ASSETS[name]) if name == getattr(Assets(), shape) else (name,)
    return next((name for name in names if name in available_assets), None)


def choose_any_asset(assets: Assets, available_assets: Sequence[str]) -> str | None:
    """Return a mesh for a marker object, whose shape does not matter."""
    return next(filter(None, (choose_asset(assets, shape, available_assets) for shape in Assets.model_fields)), None)


def set_colours(client: AirSimClient, colours: dict[str, bytes]) -> bool:
    """Set RGB `colours` by object name. AirSim takes only a texture path, and reports success if it is unreadable."""
    with tempfile.TemporaryDirectory(prefix="skysweep-colours-") as directory:
        paths = {colour: str(Path(directory, f"{colour.hex()}.png")) for colour in colours.values()}
        for colour, path in paths.items():
            Image.new("RGB", (4, 4), tuple(colour)).save(path)
        textures = [(name, paths[colour], 0) for name, colour in colours.items()]
        try:
            return all(client.call_each("simSetObjectMaterialFromTexture", textures))
        except RpcError:
            return False


class MeshMeasurer:
    """Spawns a small copy of a mesh in front of a camera, because no call returns a mesh's size or colour."""

    def __init__(self, client: AirSimClient) -> None:
        self._client, self._vehicle = client, client.vehicles()[0]

    def measure_mesh(self, asset: str) -> Mesh | None:
        with suppress(RpcError), self._spawn_probe(asset) as (name, axes):
            view = (_CAMERA, SCENE, self._vehicle)
            self._client.call("simAddDetectionFilterMeshName", *view[:2], name, view[2])
            small, large = (self._read_bounds(name, axes, scale) for scale in _PROBE_SCALES)
            self._client.call("simClearDetectionMeshNames", *view)
            # Reject bounds that do not scale with the object.
            if small is not None and large is not None and large[0].all() and np.allclose(small, large, 0.02, 0.01):
                return Mesh(asset, np.abs(large[0]), large[1])
        return None

    def can_show_colour(self, mesh: Mesh) -> bool:
        """Return False if an image shows that `set_colours` has no effect on `mesh`."""
        with suppress(RpcError), self._spawn_probe(mesh.asset, mesh) as (name, _):
            set_colours(self._client, {name: _PROBE_COLOUR})
            request = {"camera_name": _CAMERA, "image_type": SCENE, "pixels_as_float": False, "compress": False}
            images = self._client.call("simGetImages", [request], self._vehicle)
            if images and (frame := self._client.decode_pixels(images[0])) is not None:
                red, green, blue = frame[:, frame.shape[1] // 2].T.astype(int)
                return bool((np.minimum(red, blue) > 1.5 * green + 10).any())
        return True

    @contextmanager
    def _spawn_probe(self, asset: str, mesh: Mesh | None = None) -> Iterator[tuple[str, FloatArray]]:
        """Spawn `asset` temporarily, and yield the object's name and the camera's axes."""
        call, vehicle, mesh = self._client.call, self._vehicle, mesh or Mesh(asset)
        camera_pose, scale = call("simGetCameraInfo", _CAMERA, vehicle)["pose"], _PROBE_SCALES[-1] / mesh.size
        spawn = to_array(call("simGetObjectPose", vehicle)["position"]) - to_array(
            call("simGetVehiclePose", vehicle)["position"]
        )
        axes = to_rotation_matrix(camera_pose["orientation"])
        position = (
            np.nan_to_num(spawn) + to_array(camera_pose["position"]) + axes @ _PROBE_OFFSET - FLIP * mesh.centre * scale
        )
        name = call(
            "simSpawnObject",
            f"{PREFIX}{secrets.token_hex(4)}_probe",
            asset,
            make_pose(position),
            make_vector(scale),
            False,
            False,
        )
        try:
            yield name, axes
        finally:
            call("simDestroyObject", name)

    def _read_bounds(self, name: str, axes: FloatArray, scale: float) -> FloatArray | None:
        """Return the diagonal and the centre of the object's bounds, normalised to scale 1."""
        self._client.call("simSetObjectScale", name, make_vector([scale] * 3))
        for detection in self._client.call("simGetDetections", _CAMERA, SCENE, self._vehicle):
            if detection["name"] == name:
                low, high = to_array(detection["box3D"]["min"]), to_array(detection["box3D"]["max"])
                centre = (low + high) / 2 - to_array(detection["relative_pose"]["position"])
                return np.round(np.array([high - low, centre]) @ axes.T * FLIP / scale, 3)
        return None
