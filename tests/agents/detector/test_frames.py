import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.agents.detector.config import DetectorConfig
from skysweep.agents.detector.data.box_formats import area, get_sizes
from skysweep.agents.detector.data.collection import FrameCollector, LabelledImageBatch, Split
from skysweep.agents.detector.data.pose_sampler import compute_camera_axes, project_solids
from skysweep.agents.detector.data.scene_generator import SceneDistribution, draw_scene
from skysweep.agents.detector.data.sources import open_source
from skysweep.agents.trial import Surroundings
from skysweep.core.errors import SkysweepError
from skysweep.envs.geometry.bounding_boxes import compute_iou
from skysweep.envs.geometry.primitives import CENTRE, COLOUR, HALF, SHAPE
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.simulator import Imager, Sensors, Status
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator


@given(
    st.integers(0, 2**31),
    st.sampled_from(SceneDistribution),
    st.sampled_from(["box", "sphere", "cylinder"]),
    st.floats(0.1, 20),
    st.floats(-90, 90),
)
def test_cameras_are_collision_free_and_target_appearance_is_preserved(
    three_gaps, seed, distribution, shape, size, pitch
):
    scenario = three_gaps.changed({"target.shape": shape, "target.size": [size] * 3, "uavs.camera.pitch_deg": pitch})
    scene = draw_scene(scenario, [seed], 16, distribution)
    looks = [SHAPE, COLOUR, COLOUR + 1, COLOUR + 2]
    assert np.array_equal(scene.solids[0, looks], draw_layout(scenario, 0).solids[0, looks])
    offsets = np.abs(scene.starts[:, None] - scene.solids[:, CENTRE : CENTRE + 3])
    assert scene.starts.shape == (16, 3) and (scene.starts[:, 2] > 0.35).all()
    assert (offsets > scene.solids[:, HALF : HALF + 3]).any(2).all()


def test_frames_cover_far_near_cut_and_absent_targets_among_decoys(three_gaps):
    frames = LabelledImageBatch.take(
        FrameCollector(three_gaps, 16).iter_batches([Split.TEST, 0], SceneDistribution.VARIED), 2000
    )
    boxes = frames.labels[:, 0]
    width, cut = get_sizes(boxes)[:, 0], boxes.any(1) & ((boxes == 0) | (boxes == 1)).any(1)
    for kind in (width == 0, (width > 0) & (width < 0.033), width > 0.2, cut, frames.decoy & (width == 0)):
        assert kind.mean() > 0.03


@pytest.mark.parametrize("pitch", [0, -25, -90])
def test_a_camera_that_turns_and_pitches_is_aimed_at_the_target(three_gaps, pitch):
    scenario = three_gaps.changed({"uavs.camera.pitch_deg": pitch, "target.centre": [100, 0, 2]})
    frames = LabelledImageBatch.take(
        FrameCollector(scenario, 16, turns=True).iter_batches([Split.TEST, 0], SceneDistribution.MISSION), 320
    )
    assert frames.labels.any((1, 2)).mean() > 0.25

    scene = draw_scene(scenario, [1], 16, SceneDistribution.MISSION, turns=True)
    simulator = EmbeddedSimulator(
        scenario.model_copy(update={"uavs": scenario.uavs.model_copy(update={"starts": ((0, 0, 0),) * 16})}),
        1,
        Sensors({"true_boxes": Imager.on(scenario.uavs.camera, "boxes", 84, 84)}, turns=True),
    )
    simulator.reset(0, scene)
    true = simulator.read().true_boxes[0]
    projected = project_solids(
        scene.solids, scene.starts, compute_camera_axes(scenario.uavs.camera, scene.headings), 90
    )[:, 0]
    assert np.ptp(scene.headings) > np.pi and np.median(compute_iou(projected, true)[true.any(1)]) > 0.5


def test_splits_and_epochs_share_no_frame_and_repeat_with_their_seed(tmp_path):
    config = DetectorConfig(px=64, data={"frames": 64})

    def collect_frames(config):
        source = open_source(config, Surroundings(tmp_path))
        held = [
            LabelledImageBatch.take(source.get_evaluation_batches(split)[0], 64).images for split in list(Split)[1:]
        ]
        return [
            image.tobytes()
            for images in [*held, *(source.training(e).images.copy() for e in (0, 1))]
            for image in images
        ]

    assert len(set(collect_frames(config))) == 5 * 64 and collect_frames(config) == collect_frames(config)
    assert len(set(collect_frames(config.changed({"data.fresh": False})))) == 4 * 64


class FlakySimulator(EmbeddedSimulator):
    """Lags before every reading, and loses every third. Such rows hold nonsense."""

    reads, statuses = 0, (Status.BUSY, Status.READY, Status.BUSY, Status.READY, Status.BUSY, Status.LOST)

    def read(self):
        self._unread[:] = True
        reading = super().read()
        reading.status[:] = self.statuses[self.reads % len(self.statuses)]
        self.reads += 1
        if reading.status[0] != Status.READY:
            reading.colour[:] = 0
        return reading


def test_busy_and_lost_readings_are_discarded(three_gaps):
    frames = LabelledImageBatch.take(
        FrameCollector(three_gaps, 32, FlakySimulator).iter_batches([Split.TEST, 0], SceneDistribution.MISSION), 60
    )
    assert frames.images.any((1, 2, 3)).all() and area(frames.labels).any()


def test_a_simulator_that_always_fails_is_reported(three_gaps):
    dead = type("Dead", (FlakySimulator,), {"statuses": (Status.LOST,)})
    with pytest.raises(SkysweepError, match="failed in 20 scenes"):
        next(FrameCollector(three_gaps, 32, dead).iter_batches([Split.TEST, 0], SceneDistribution.MISSION))
