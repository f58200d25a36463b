"""One MuJoCo model that renders every world: each frame overwrites its geoms, camera and sun.

MuJoCo's axes are right-handed, so its (x, y, z) is (east, north, up).
"""

import atexit
import math
import weakref
from typing import Any

import mujoco
import numpy as np

from ....core.arrays import BoolArray, ByteArray, FloatArray
from ...geometry.primitives import CENTRE, COLOUR, HALF, SHAPE, compute_rotations
from ...layouts.layout import Appearance
from ...meshes.files import Triangles
from ...rendering.projection import View
from .mesh_geoms import add_mesh_geoms

HORIZON_M = 1500.0  # to the sky, and to the ground's edge
SHADOW_M = 70.0  # shadows fall within this distance of a point that is about as far ahead of the camera

_SHADOW_PX = 256
_NEAR_M, _FAR_M = 0.05, 3 * HORIZON_M
_TILE_M, _SUN_ELEVATION = 30.0, math.radians(55)
_GROUND, _SKY = -2, -1  # the last geoms, so that what the solids hide of them is never shaded
_HIDDEN_GROUP = 5  # a geom group that is not drawn
_GEOMS = np.array([mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_ELLIPSOID, mujoco.mjtGeom.mjGEOM_CYLINDER], int)
_FLAGS = mujoco.mjtRndFlag
_SWAP_XY = [1, 0, 2]
_ROLES = 3  # each photograph has a material for the ground, one for the sky and one for walls

_MODEL = """
<mujoco>
  <statistic extent="1"/>
  <visual>
    <global offwidth="{width}" offheight="{height}"/>
    <quality shadowsize="{shadow_px}" offsamples="0" numslices="20" numstacks="8" numquads="1"/>
    <map znear="{near}" zfar="{far}" shadowclip="{shadow_m}"/>
    <headlight ambient=".5 .5 .5" diffuse="0 0 0" specular="0 0 0"/>
  </visual>
  <asset>{assets}</asset>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <light directional="true" diffuse=".6 .6 .6" specular="0 0 0"/>
    <camera/>
    {solids}
    <body>
      <geom type="plane" size="{horizon} {horizon} {horizon}"/>
      <geom type="box" size="{horizon} {sky_half} {horizon}"/>
    </body>
  </worldbody>
</mujoco>"""
# The sky is nearly black and glows strongly, so that no light changes it.
_MATERIALS = """
<material name="ground{0}" texture="flat{0}" texrepeat="{1} {1}" specular="0"/>
<material name="sky{0}" texture="{2}" rgba=".001 .001 .001 1" emission="1000" specular="0"/>
<material name="wall{0}" texture="cube{0}" specular="0"/>"""
_PHOTOGRAPH = """
<texture name="flat{0}" type="2d" builtin="flat" width="{1}" height="{1}"/>
<texture name="cube{0}" type="cube" builtin="flat" width="{1}"/>"""
_PLAIN = """
<texture name="flat0" type="2d" builtin="checker" rgb1=".42 .44 .3" rgb2=".3 .36 .26" mark="random" random=".04"
  markrgb=".55 .5 .4" width="128" height="128"/>
<texture name="cube0" type="cube" builtin="flat" rgb1="1 1 1" rgb2="1 1 1" mark="random" random=".1"
  markrgb=".7 .7 .7" width="16"/>
<texture name="air" type="cube" builtin="gradient" rgb1=".35 .55 .85" rgb2=".9 .92 .95" width="64"/>"""


class SceneRenderer:
    capacity = 2000  # solids in one frame

    def __init__(
        self,
        context: Any,
        width: int,
        height: int,
        photographs: list[ByteArray],
        shadows: bool,
        triangles: Triangles | None = None,
    ) -> None:
        """Take ownership of an OpenGL `context`, to render frames of up to `width` by `height`."""
        self._context, self._photographs, self._shadows = context, len(photographs), shadows
        self._model = model = _build_model(width, height, photographs, shadows, triangles)
        self._data, self._scene = mujoco.MjData(model), mujoco.MjvScene(model, model.ngeom)
        mujoco.mj_forward(model, self._data)
        self._options, self._camera = mujoco.MjvOption(), mujoco.MjvCamera()
        self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
        for flag in (_FLAGS.mjRND_REFLECTION, _FLAGS.mjRND_SKYBOX, _FLAGS.mjRND_HAZE):
            self._scene.flags[flag] = False
        self._scene.flags[_FLAGS.mjRND_CULL_FACE] = triangles is None  # a mesh's triangles are two-sided
        # Mirrored, so that its faces look inwards, and with y upwards, as cube textures expect.
        self._data.geom_xmat[_SKY] = (1, 0, 0, 0, 0, 1, 0, 1, 0)
        self._renderer = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50.value)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._renderer)
        self.close = weakref.finalize(self, _free_context, context, self._renderer)
        atexit.register(self.close)  # so that it runs before MuJoCo shuts EGL down

    def activate(self) -> None:
        """Make the OpenGL context current. Call it before rendering, because other renderers have their own."""
        self._context.make_current()

    def picture(
        self, view: View, solids: FloatArray, plain: BoolArray, look: Appearance, width: int, height: int
    ) -> ByteArray:
        """Return RGB pixels (height, width, 3). The solids in the mask `plain` get no texture."""
        self._set_poses(view, solids, height / width)
        self._set_appearance(view, solids, plain, look)
        pixels = np.empty((height, width, 3), np.uint8)
        self._render(width, height, pixels, None)
        if look.brightness != 1:  # as an exposure, since OpenGL's lights cannot make a texture brighter than it is
            pixels = np.minimum(np.arange(256) * look.brightness + 0.5, 255).astype(np.uint8).take(pixels)
        return pixels[::-1]

    def depth(self, view: View, solids: FloatArray, width: int, height: int) -> FloatArray:
        """Return distances (height, width) along the camera's axis, which are infinite in the sky."""
        self._set_poses(view, solids, height / width)
        buffer = np.empty((height, width), np.float32)
        self._render(width, height, None, buffer)
        return np.where(buffer < 1, _NEAR_M / (1 - buffer * (1 - _NEAR_M / _FAR_M)), np.inf)[::-1]

    def _set_poses(self, view: View, solids: FloatArray, aspect: float) -> None:
        model, data, used = self._model, self._data, slice(len(solids))
        (north, east, up), forward, right, down = view
        half = math.hypot(*right)
        data.cam_xpos[0], model.cam_fovy[0] = (east, north, up), math.degrees(2 * math.atan(half * aspect))
        data.cam_xmat[0] = [part for i in (1, 0, 2) for part in (right[i] / half, -down[i] / half, -forward[i])]
        data.geom_xpos[_GROUND, :2] = east // _TILE_M * _TILE_M, north // _TILE_M * _TILE_M
        data.geom_xpos[_SKY] = east, north, 0.54 * HORIZON_M

        model.geom_group[used], model.geom_group[len(solids) : self.capacity] = 0, _HIDDEN_GROUP
        model.geom_type[used] = _GEOMS[solids[:, SHAPE].astype(int)]
        data.geom_xpos[used] = solids[:, (CENTRE + 1, CENTRE, CENTRE + 2)]
        # Every geom is of size 1 and is stretched by its matrix, which also lets a cylinder be oval.
        matrices = compute_rotations(solids) * solids[:, None, HALF:COLOUR]
        data.geom_xmat[used] = matrices[:, _SWAP_XY][:, :, _SWAP_XY].reshape(-1, 9)

    def _set_appearance(self, view: View, solids: FloatArray, plain: BoolArray, look: Appearance) -> None:
        model, used, count = self._model, slice(len(solids)), max(self._photographs, 1)
        colours = solids[:, COLOUR : COLOUR + 3]
        # A solid's size and colour pick its photograph, which therefore stays as the solid moves.
        texture_indices = (solids[:, HALF : COLOUR + 3] @ (131, 173, 211, 3, 5, 7)).astype(
            int
        ) + look.texture_seed // count**2
        model.geom_matid[_GROUND:] = look.texture_seed % count * _ROLES, look.texture_seed // count % count * _ROLES + 1
        model.geom_matid[used] = np.where(plain, -1, texture_indices % count * _ROLES + 2)
        if self._photographs:  # the photograph sets how light a wall is, and the wall's own colour only tints it
            colours = np.where(plain[:, None], colours, 255 * (colours + 1) / (colours.max(axis=1, keepdims=True) + 1))
        model.geom_rgba[used, :3] = colours / 255

        (north, east, _), forward = view[:2]
        azimuth, level = math.radians(look.sun_azimuth_deg), math.cos(_SUN_ELEVATION)
        sun = np.array([level * math.sin(azimuth), level * math.cos(azimuth), math.sin(_SUN_ELEVATION)])
        lit = east + 0.8 * SHADOW_M * forward[1], north + 0.8 * SHADOW_M * forward[0], 0
        self._data.light_xdir[0], self._data.light_xpos[0] = -sun, lit + 300 * sun

    def _render(self, width: int, height: int, pixels: ByteArray | None, depth: FloatArray | None) -> None:
        scene, frame, coloured = self._scene, mujoco.MjrRect(0, 0, width, height), pixels is not None
        self._model.geom_group[_SKY] = 0 if coloured else _HIDDEN_GROUP
        mujoco.mjv_updateScene(
            self._model, self._data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, scene
        )
        scene.flags[_FLAGS.mjRND_SHADOW], scene.flags[_FLAGS.mjRND_SEGMENT] = coloured and self._shadows, not coloured
        mujoco.mjr_render(frame, scene, self._renderer)
        mujoco.mjr_readPixels(pixels, depth, frame, self._renderer)


def _build_model(
    width: int, height: int, photographs: list[ByteArray], shadows: bool, triangles: Triangles | None
) -> Any:
    repeats = 2 * HORIZON_M / _TILE_M
    assets = [
        _PHOTOGRAPH.format(i, len(photograph)) + _MATERIALS.format(i, repeats, f"cube{i}")
        for i, photograph in enumerate(photographs)
    ]
    text = _MODEL.format(
        width=width,
        height=height,
        shadow_px=_SHADOW_PX * shadows,
        near=_NEAR_M,
        far=_FAR_M,
        shadow_m=SHADOW_M,
        horizon=HORIZON_M,
        sky_half=0.55 * HORIZON_M,
        assets="".join(assets) or _PLAIN + _MATERIALS.format(0, 3 * repeats, "air"),
        solids='<geom type="box" size="1 1 1"/>' * SceneRenderer.capacity,
    )
    spec = mujoco.MjSpec.from_string(text)
    if triangles:
        add_mesh_geoms(spec, triangles)
    model = spec.compile()
    model.geom_castshadow[_GROUND:] = False
    for texture in range(2 * len(photographs)):
        faces = model.tex_height[texture] // model.tex_width[texture]
        pixels = np.tile(photographs[texture // 2].ravel(), faces)
        model.tex_data[model.tex_adr[texture] :][: len(pixels)] = pixels
    return model


def _free_context(context: Any, renderer: Any) -> None:
    context.make_current()  # or MuJoCo frees whatever has the same numbers in another renderer's context
    renderer.free()
    context.free()
