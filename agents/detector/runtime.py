"""Runs a stored detector with NumPy and ONNX Runtime alone, so that it also serves on board."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import ByteArray, FloatArray
from ...core.errors import SkysweepError
from ...core.threads import RowThreadPool
from .manifest import GRAPH, DetectorManifest

# A longer batch pushes the first layers out of the processor's cache, and is slower per frame.
CPU_PIXELS = 8 * 128 * 128
GPU_PIXELS = 64 * 640 * 640
_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def open_session(path: Path) -> Any:
    """An ONNX Runtime session that sends no telemetry, on the GPU if the installed build can use one."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, when the library starts
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # parallelism over frames is faster than within each layer
    providers = [name for name in (_CUDA, _CPU) if name in onnxruntime.get_available_providers()]
    if _CUDA in providers:
        with contextlib.redirect_stdout(sys.stderr):  # its diagnostics would corrupt a command's JSON output
            onnxruntime.preload_dlls()  # CUDA and cuDNN installed by pip are not on the loader's search path
    try:
        return onnxruntime.InferenceSession(path.read_bytes(), options, providers)
    except Exception as error:  # its errors share no narrower base
        raise SkysweepError(f"{path}: cannot be loaded ({error}); fetch or write it again") from None


class OnnxYolo:
    """The best box of each frame. Frames are RGB bytes, (frames, px, px, 3)."""

    def __init__(self, directory: Path, threads: int = 1) -> None:
        manifest = DetectorManifest.read(directory)
        self.px, self.confidence = manifest.px, manifest.confidence
        self._session = open_session(directory / GRAPH)
        pixels = GPU_PIXELS if _CUDA in self._session.get_providers() else CPU_PIXELS
        self._chunk = max(1, pixels // self.px**2)
        self._thread_pool = RowThreadPool(threads, min_rows_per_thread=max(1, self._chunk // 4))

    def predict(self, frames: ByteArray) -> FloatArray:
        """Return (frames, 5): the top box's normalised left, top, right and bottom, and its unthresholded score."""
        if frames.shape[1:] != (self.px, self.px, 3) or frames.dtype != np.uint8:
            raise SkysweepError(
                f"the detector takes uint8 RGB frames of shape (n, {self.px}, {self.px}, 3), "
                f"not {frames.dtype} {frames.shape}; crop and resize them"
            )
        best = np.empty((len(frames), 5), np.float32)
        self._thread_pool(lambda rows: self._predict_chunks(frames[rows], best[rows]), len(frames))
        return best

    def _predict_chunks(self, frames: ByteArray, best: FloatArray) -> None:
        for first in range(0, len(frames), self._chunk):
            part = slice(first, first + self._chunk)
            best[part] = self._session.run(None, {"frames": frames[part]})[0]

    def boxes(self, frames: ByteArray) -> FloatArray:
        """Return (frames, 4) boxes, with zeros where no score exceeds the confidence threshold."""
        return filter_by_confidence(self.predict(frames), self.confidence)


def filter_by_confidence(predictions: FloatArray, confidence: float) -> FloatArray:
    seen = (predictions[:, 4] > confidence) & (predictions[:, 2:4] > predictions[:, :2]).all(1)
    return np.where(seen[:, None], predictions[:, :4], 0)
