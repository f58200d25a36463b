"""Eight UAVs gather in a ring around a meeting point. No one is told which place to take."""

import numpy as np

from skysweep.envs.missions import Mission, ending, furnish, reward, spread_starts


class Formation(Mission):
    radius_m: float = 8
    """Of the ring."""
    tolerance_m: float = 2
    """How far from the ring a UAV may be."""
    least_gap: float = 0.5
    """To the nearest teammate, as a share of the gap in an even ring."""

    def draw(self, site, rng):
        starts = spread_starts(site, rng)
        meeting = rng.uniform((15, -15, 6), (30, 15, 6))
        return furnish(site, rng, starts, goals=np.tile(meeting, (len(starts), 1)))

    def off_ring(self, state):
        """Metres, for each UAV. Every array is (worlds, uavs)."""
        return np.abs(state.distance - self.radius_m)

    def gap(self, state):
        return state.spacing / (2 * self.radius_m * np.sin(np.pi / state.shape[1]))

    def in_place(self, state):
        return (self.off_ring(state) < self.tolerance_m) & (self.gap(state) > self.least_gap)

    @reward(1)
    def progress(self, state):
        return np.abs(state.distance_before - self.radius_m) - self.off_ring(state)

    @reward(-3)
    def bunching(self, state):
        return np.clip(1 - self.gap(state), 0, 1)

    @reward(-0.5)
    def unfinished(self, state):
        """A team reward: all pay for the share of the team that is out of place."""
        return state.team_mean(~self.in_place(state))

    @ending(success=True)
    def formed(self, state):
        return (self.in_place(state) & state.present).all(axis=1, keepdims=True)

    @ending()
    def broken(self, state):
        """A ring that has lost a UAV cannot be finished."""
        return (state.hazard != 0).any(axis=1, keepdims=True)

    def figures(self, state, world):
        return {"off_ring_m": self.off_ring(state)[world].mean()}
