from skysweep.envs.config.scene_config import CameraMountConfig
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.simulator import POLICY_PX, Imager, Rays, Sensors


def make_sensors(mount=None, grey=True, colour_px=0, lidar_beams=0, lidar_range=40.0):
    """Return a request for true boxes and the given square frames and lidar."""
    sizes = {"grey": ("grey", POLICY_PX * grey), "colour": ("colour", colour_px), "true_boxes": ("boxes", POLICY_PX)}
    cameras = {name: Imager.on(mount or CameraMountConfig(), kind, px, px) for name, (kind, px) in sizes.items() if px}
    return Sensors(cameras, {"lidar": Rays.from_beam_count(lidar_beams, lidar_range)} if lidar_beams else {})


def make_open_scenario(uav_count):
    """Return a scenario for tests that give the simulator their own layouts."""
    return load_scenario("three-gaps").changed(
        {
            "step_s": 0.25,
            "uavs.spread": [0, 0, 0],
            "uavs.starts": [[0, 2 * index - 40, 6] for index in range(uav_count)],
        }
    )
