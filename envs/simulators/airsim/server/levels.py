"""The levels of `sim serve`: open ground, or an imitation of AirSim's Blocks."""

from dataclasses import dataclass, field, replace

import numpy as np

from .....core.arrays import FloatArray
from ....config.scene_config import Shape
from ....geometry.primitives import make_obstacle_solids, solid, stack_solids
from ....layouts.layout import Appearance, draw_layout
from ....scene.scenario import Scenario
from ..config import AirSimConfig
from ..protocol.settings_file import SettingsFile
from ..settings_generator import OBSTACLE_PREFIX, PREFIX

_BLOCK_SIZE, _BLOCK_COUNT, _MAX_STACK = (10, 10, 5), 155, 5
_BLOCKS_START_HEIGHT_M = 1.02
_BLOCKS_ASSETS: dict[str, Shape] = {"1M_Cube_Chamfer": "box", "Sphere": "sphere", "Cylinder": "cylinder"}


@dataclass(frozen=True)
class Level:
    """Positions are north, east and up from the ground below the player start."""

    objects: dict[str, FloatArray] = field(default_factory=dict)
    look: Appearance = field(default_factory=Appearance)
    assets: dict[str, Shape] = field(
        default_factory=lambda: {"Cube": "box", "Sphere": "sphere", "Cylinder": "cylinder"}
    )
    start_height_m: float = 0.0  # of the player start above the ground
    static_objects: frozenset[str] = frozenset()  # these cannot be moved


def build_level(name: str, settings: SettingsFile, scenario: Scenario | None, seed: int) -> Level:
    """Return the level `open` or `blocks`, with the objects of the scenario's episode `seed` added."""
    ground = settings.Skysweep
    level = Level(look=Appearance(texture_seed=ground.TextureSeed, patch_size=ground.PatchSize))
    if name == "blocks":
        blocks = _generate_blocks()
        level = Level(blocks, level.look, _BLOCKS_ASSETS, _BLOCKS_START_HEIGHT_M, frozenset(blocks))
    if scenario is None:
        return level
    layout = draw_layout(scenario, seed)
    solids = stack_solids(layout.solids)
    # The episode's own solids get the prefix of the objects that an attached run removes.
    fixed = {
        row.tobytes(): f"{OBSTACLE_PREFIX}{index}" for index, row in enumerate(make_obstacle_solids(scenario.obstacles))
    }
    names = [fixed.get(row.tobytes(), f"{PREFIX}episode_{index}") for index, row in enumerate(solids)]
    if layout.targets:
        names[0] = AirSimConfig().target_object
    return replace(level, objects=level.objects | dict(zip(names, solids, strict=True)), look=layout.look)


def _generate_blocks() -> dict[str, FloatArray]:
    """Return stacks of blocks from 10 to 65 m around the player start. Their size and count are as in Blocks."""
    rng, rows = np.random.default_rng(0), list[FloatArray]()
    cells = [
        (10 * row, 10 * column) for row in range(-6, 7) for column in range(-6, 7) if max(abs(row), abs(column)) > 1
    ]
    for north, east in rng.permutation(cells):
        altitudes = _BLOCK_SIZE[2] * (np.arange(rng.integers(1, _MAX_STACK + 1)) + 0.5)
        rows += [solid("box", (north, east, altitude), _BLOCK_SIZE, "#8c8c8c") for altitude in altitudes]
    return {f"TemplateCube_Rounded_{index}": row for index, row in enumerate(rows[:_BLOCK_COUNT])}
