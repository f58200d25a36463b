"""Images and ranges from a user's Python function, for `fly --mavlink --sensors module:function`."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import FloatArray
from ....core.errors import SkysweepError
from ....envs.readings import Sensors
from .images import Intrinsics
from .sensor_input import CameraAdapter, SensorOptions, UnusableInputError, check_ranges, normalise_ranges


class CallbackSensors:
    """`callback()` returns None, or by sensor name an array, or for a camera `(array, (fx, fy, cx, cy))`."""

    def __init__(
        self, callback: Callable[[], Any], sensors: Sensors, options: SensorOptions, log: Callable[[str], object]
    ) -> None:
        self._callback, self._sensors, self._options = callback, sensors, options
        self._adapters = {}
        for name, imager in sensors.cameras.items():
            if (mount := options.get_mount(name)) is None:
                raise SkysweepError(f"--camera-mount: is missing for the camera `{name}`; expected fixed or gimbal")
            self._adapters[name] = CameraAdapter(f"`{name}`", imager, mount, options, log)

    def read_raw(self, get_attitude: Callable[[float], FloatArray]) -> dict[str, NDArray[Any]]:
        started_at = time.monotonic()
        if (readings := self._callback()) is None:
            readings = {}
        if time.monotonic() - started_at > self._options.max_age_s:
            raise UnusableInputError(f"--sensors took longer than --max-age {self._options.max_age_s:g}")
        if not isinstance(readings, Mapping):
            raise SkysweepError(f"--sensors: expected a dict or None, got {type(readings).__name__}")
        for name in (*self._sensors.cameras, *self._sensors.rays):
            if readings.get(name) is None:
                raise UnusableInputError(f"--sensors returned no `{name}`")
        raw = {name: self._convert_image(name, readings[name], get_attitude(0.0)) for name in self._adapters}
        return raw | {name: self._convert_ranges(name, readings[name]) for name in self._sensors.rays}

    def _convert_image(self, name: str, reading: Any, attitude: FloatArray) -> NDArray[Any]:
        pixels, calibration = reading if isinstance(reading, tuple) and len(reading) == 2 else (reading, None)
        pixels, is_depth = np.asarray(pixels), self._sensors.cameras[name].kind == "depth"
        if not is_depth and pixels.ndim == 2:
            pixels = np.dstack([pixels] * 3)
        is_metres = pixels.ndim == 2 and pixels.dtype.kind == "f"
        if not (pixels.size and (is_metres if is_depth else pixels.shape[2:] == (3,) and pixels.dtype == np.uint8)):
            expected = "floats (height, width) in metres" if is_depth else "uint8 (height, width) or (height, width, 3)"
            raise SkysweepError(f"--sensors: expected `{name}` as {expected}, got {pixels.dtype} {pixels.shape}")
        if calibration is not None and not (np.shape(calibration) == (4,) and all(np.greater(calibration[:2], 0))):
            raise SkysweepError(f"--sensors: expected (fx, fy, cx, cy) in pixels for `{name}`, got {calibration!r}")
        intrinsics = None if calibration is None else Intrinsics(*map(float, calibration))
        return self._adapters[name].convert_image(pixels, intrinsics, attitude)

    def _convert_ranges(self, name: str, reading: Any) -> FloatArray:
        rays = self._sensors.rays[name]
        if (ranges := normalise_ranges(reading, 0, rays.range_m)).shape != (len(rays.bearings_deg),):
            raise SkysweepError(f"--sensors: expected {len(rays.bearings_deg)} ranges for `{name}`, got {ranges.shape}")
        return check_ranges(f"`{name}`", ranges, self._options.max_invalid_fraction)
