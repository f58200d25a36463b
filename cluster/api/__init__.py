"""The Python API that `skysweep` exports. The commands of the same names wrap it."""

from ..telemetry import disable_telemetry

disable_telemetry()
