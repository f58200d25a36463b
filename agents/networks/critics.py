"""What a critic may know beyond its UAV's observation."""

from ...core.arrays import Array
from ...envs.missions import Mission
from ...envs.state import State

_NEIGHBOUR_COUNT = 4  # a team critic knows the nearest one by one, and all others by the team's mean
_NEAR_M = 5.0


def compute_critic_inputs(mission: Mission, whole_team: bool, state: State) -> Array:
    """Return (worlds, uavs, k). Neither the team's size nor its order changes the width."""
    xp, truth = state.xp, mission.truth(state)
    if not whole_team:
        return xp.astype(truth, xp.float32, copy=False)
    present = state.present.sum(axis=1, keepdims=True) / state.shape[1]
    parts = [truth, xp.broadcast_to(state.team_mean(truth), truth.shape), xp.broadcast_to(present, state.shape)]
    for among in ("own", "others") if len(state.groups) > 1 else ("own",):
        nearest, distance = state.neighbours(_NEIGHBOUR_COUNT, among=among)
        offset = state.of_teammates(state.position, nearest) - state.position[:, :, None]
        closeness = _NEAR_M / (_NEAR_M + distance[..., None])
        parts += [
            closeness,
            offset * closeness / _NEAR_M,
            state.of_teammates(truth, nearest) * (nearest >= 0)[..., None],
        ]
    return xp.concat([xp.astype(part.reshape(*state.shape, -1), xp.float32) for part in parts], axis=-1)
