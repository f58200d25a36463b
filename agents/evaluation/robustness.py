"""The appearance variants that `evaluate --robustness` runs."""

import importlib.util
from typing import Any

from ..config.rl_trial import RlTrialConfig

_GREY = "#808080"


def list_appearance_variants(config: RlTrialConfig) -> dict[str, dict[str, Any]]:
    """Return each variant's config changes by its name. All but MuJoCo's are rendered by the embedded simulator."""
    scenario = config.scenario
    grey: dict[str, Any] = {f"scenario.obstacles.{index}.colour": _GREY for index in range(len(scenario.obstacles))}
    grey |= {f"scenario.scatter.{index}.colours": [_GREY] for index in range(len(scenario.scatter))}
    cameras = [name for name, sensor in scenario.sensors.items() if hasattr(sensor, "stabilised")]
    tilting = {f"scenario.sensors.{name}.stabilised": False for name in cameras}
    variants: dict[str, dict[str, Any]] = {
        "another ground": {"scenario.ground.texture_seed": (scenario.ground.texture_seed + 1) % 2**31},
        "30% less light": {"scenario.light": scenario.light * 0.7},
        "30% more light": {"scenario.light": scenario.light * 1.3},
        "obstacles of one grey": grey,
        "extra distant buildings": {"scenario.randomise.scenery": min(100, scenario.randomise.scenery + 40)},
        "a tilting camera": tilting | {"scenario.uavs.camera.stabilised": False},
    }
    variants = {name: changes | {"simulator": "embedded"} for name, changes in variants.items()}
    if importlib.util.find_spec("mujoco"):
        variants["MuJoCo with photographs" if config.mujoco.textures else "MuJoCo"] = {"simulator": "mujoco"}
    return variants
