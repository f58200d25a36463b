"""An OpenGL context that needs no display."""

import ctypes.util
import importlib
import os
import sys
from typing import Any

from ....core.errors import SkysweepError
from ....core.extras import require_extra

_HEADLESS = {"osmesa": "OSMesa", "egl": "EGL"}  # MuJoCo's name for each, and its library's
_HINT = "install OSMesa (apt install libosmesa6) or EGL (apt install libegl1 libegl-mesa0)"


def open_context(width: int, height: int) -> Any:
    """Return a current OpenGL context. MuJoCo's environment variable MUJOCO_GL selects the backend if it is set."""
    # Mesa's software renderer spends longer on waking its threads than on drawing frames this small.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    try:
        with require_extra("mujoco"):
            importlib.import_module("mujoco")  # raises RuntimeError if MUJOCO_GL is invalid
        context = importlib.import_module(_select_backend()).GLContext(width, height)
        context.make_current()
    except SkysweepError:
        raise
    except Exception as error:  # each of MuJoCo's backends fails in its own way
        raise SkysweepError(
            f"MuJoCo cannot create an OpenGL context ({' '.join(str(error).split())}); {_HINT}"
        ) from None
    return context


def _select_backend() -> str:
    if os.environ.get("MUJOCO_GL") or sys.platform != "linux":
        return "mujoco"
    for name, library in _HEADLESS.items():
        if os.environ.get("PYOPENGL_PLATFORM", name) == name and ctypes.util.find_library(library):
            return f"mujoco.{name}"
    raise SkysweepError(f"MuJoCo found no OpenGL library; {_HINT}")
