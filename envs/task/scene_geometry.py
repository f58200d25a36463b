"""Building a `State`, and the kernels behind its queries about solids and other UAVs."""

import numpy as np

from ...core.arrays import NUMPY, Array, Backend, get_namespace, to_numpy
from ...core.errors import SkysweepError
from ..config.specs import Spec
from ..geometry import neighbours
from ..geometry.queries import find_line_of_sight
from ..layouts.layout import draw_layout
from ..scene.solids import Solids
from ..scene.task_config import TaskConfig
from ..state import Geometry, State


class SceneGeometry:
    """Its arguments are copied, since Numba would compile each kernel again for read-only arrays."""

    def __init__(self, solids: Solids) -> None:
        self.solids = solids

    def compute_clearance(self, position: Array, mask: Array, max_distance_m: float) -> Array:
        return self.solids.clearance(_copy(position), _copy(mask), max_distance_m)

    def find_nearest(
        self, position: Array, mask: Array, count: int, range_m: float, candidates: Array | None
    ) -> tuple[Array, Array]:
        return neighbours.find_nearest(_copy(position), _copy(mask), count, range_m, candidates)

    def find_line_of_sight(self, position: Array, pairs: Array) -> Array:
        visible = find_line_of_sight(self.solids.index, _copy(position), pairs)
        if mesh := self.solids.mesh:
            worlds, uavs, others = np.nonzero(visible)
            visible[worlds, uavs, others] = ~mesh.is_blocked(position[worlds, uavs], position[worlds, others])
        return visible

    def on_host(self, backend: Backend) -> Geometry:
        return _HostGeometry(self, backend)


class _HostGeometry:
    """Answers a NumPy state's queries from the geometry on a device."""

    def __init__(self, geometry: SceneGeometry, backend: Backend) -> None:
        self._geometry, self._upload = geometry, backend.from_numpy

    def compute_clearance(self, position: Array, mask: Array, max_distance_m: float) -> Array:
        return to_numpy(self._geometry.compute_clearance(self._upload(position), self._upload(mask), max_distance_m))

    def find_line_of_sight(self, position: Array, pairs: Array) -> Array:
        return to_numpy(self._geometry.find_line_of_sight(self._upload(position), self._upload(pairs)))

    def find_nearest(
        self, position: Array, mask: Array, count: int, range_m: float, candidates: Array | None
    ) -> tuple[Array, Array]:
        return self._geometry.find_nearest(position, mask, count, range_m, candidates)


def _copy(array: Array) -> Array:
    return get_namespace(array).asarray(array, copy=True)


def make_state(config: TaskConfig, env_count: int, geometry: Geometry | None = None, backend: Backend = NUMPY) -> State:
    """Return a state in which no episode has begun."""
    scenario, groups = config.scenario, config.scenario.agent_groups
    specs = [group.scenario.action.spec() for group in groups]
    is_uniform = len({(spec.shape, spec.dtype) for spec in specs}) == 1
    layout = draw_layout(scenario, 0)
    if np.shape(layout.starts) != (expected := (len(scenario.uav_names), 3)):
        raise SkysweepError(f"draw: expected starts of the shape {expected}, got {np.shape(layout.starts)}")
    state = State(
        scenario,
        env_count,
        {group.name: group.agents for group in groups},
        np.repeat([group.scenario.vehicle.radius_m for group in groups], [group.count for group in groups]),
        specs[0] if is_uniform else Spec((max(spec.size for spec in specs),)),
        config.outcomes(),
        geometry or SceneGeometry(Solids(env_count)),
        layout,
        backend,
    )
    for name, array in scenario.mission.memory(scenario).items():
        state.memory[name] = backend.make_zeros((env_count, *array.shape), array.dtype)
    return state
