"""Frames per second of the shipped detector beside YOLOv5n through Ultralytics' `predict`, each on one thread."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from skysweep.agents.detector.choice import load_yolo
from skysweep.agents.detector.data.collection import FrameCollector, LabelledImageBatch, Split
from skysweep.agents.detector.data.scene_generator import SceneDistribution
from skysweep.agents.detector.manifest import SHIPPED, DetectorManifest
from skysweep.agents.detector.network import TopDetectionHead, as_ultralytics, build_model, export_onnx, load_model
from skysweep.agents.detector.runtime import OnnxYolo
from skysweep.agents.detector.ultralytics_import import yaml_model_load
from skysweep.core.arrays import ByteArray
from skysweep.envs.scene.scenario import load_scenario

FRAMES, PEER_PX, ROUNDS, ROUND_S = 96, 160, 5, 0.4  # 96 frames are one step of 32 worlds
PEER = "YOLOv5n, 160 px, `predict`, 1 frame a call"
PEER_ON_OUR_PATH = "YOLOv5n, 160 px, skysweep's path, 96 frames a call"
OURS = "**Shipped, skysweep's path (ONNX Runtime), 96 frames a call**"

Case = tuple[Callable[[ByteArray], object], ByteArray, int]  # what to call, on which frames, how many at a time


def render_images(px: int) -> ByteArray:
    return LabelledImageBatch.take(
        FrameCollector(load_scenario("three-gaps"), px).iter_batches([Split.TEST, 0], SceneDistribution.ROUTE), FRAMES
    ).images


def make_predict_case(model: torch.nn.Module, images: ByteArray) -> Case:
    yolo, px = as_ultralytics(model), images.shape[1]
    return lambda one: yolo.predict(one[0], imgsz=px, device="cpu", verbose=False), images[..., ::-1].copy(), 1


def make_torch_case(model: torch.nn.Module, images: ByteArray) -> Case:
    best = TopDetectionHead(model).to(memory_format=torch.channels_last).requires_grad_(False)
    return lambda part: best(torch.from_numpy(part)), images, 16  # its fastest batch


def measure_frame_rate(case: Case) -> float:
    call, images, batch = case
    call(images[:batch])
    torch.set_num_threads(1)  # the first `predict` changes it
    done, start = 0, time.process_time()
    while (elapsed := time.process_time() - start) < ROUND_S:
        call(images[done % FRAMES :][:batch])
        done += batch
    return done / elapsed


def main() -> None:
    ours, (shipped, _) = load_yolo(None), load_model(SHIPPED)
    # Untrained, the peer finds no box and so is spared the cost of NMS.
    peer = build_model(yaml_model_load("yolov5n.yaml") | {"nc": 1})
    small, large = render_images(ours.px), render_images(PEER_PX)
    with tempfile.TemporaryDirectory() as scratch:
        export_onnx(peer, PEER_PX, Path(scratch))
        DetectorManifest(PEER_PX, ours.confidence).write(Path(scratch))
        peer_on_our_path = OnnxYolo(Path(scratch))
    cases: dict[str, Case] = {
        PEER: make_predict_case(peer, large),
        PEER_ON_OUR_PATH: (peer_on_our_path.boxes, large, FRAMES),
        "Shipped, `predict`, 1 frame a call": make_predict_case(shipped, small),
        "Shipped, torch, 16 frames a call": make_torch_case(shipped, small),
        "Shipped, skysweep's path, 1 frame a call": (ours.boxes, small, 1),
        OURS: (ours.boxes, small, FRAMES),
    }
    rounds = [{name: measure_frame_rate(case) for name, case in cases.items()} for _ in range(ROUNDS)]
    speeds = {name: statistics.median(measured[name] for measured in rounds) for name in cases}

    print("| Detector | Frames per second | Ratio |\n|---|---:|---:|")
    for name, speed in speeds.items():
        print(f"| {name} | {speed:,.0f} | {speed / speeds[PEER]:.1f} |")
    print(
        f"\nA factor of {speeds[PEER_ON_OUR_PATH] / speeds[PEER]:.1f} comes from the inference path, and one of "
        f"{speeds[OURS] / speeds[PEER_ON_OUR_PATH]:.1f} from the smaller network and its {ours.px} px frames."
    )


if __name__ == "__main__":
    main()
