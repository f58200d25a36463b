"""A guide with a downward camera leads followers, which have only a radio, to a marker at an unknown position."""

import numpy as np

from skysweep.envs.missions import Mission, ending, furnish, reward, target_at


class Guided(Mission):
    marker_spread_m: float = 10
    """The marker lies up to this far from the guide's start, along north and along east."""
    start_distance_m: float = 20
    """Each follower starts this far from the guide, at a random bearing."""
    arrival_m: float = 2.5
    """A follower has arrived within this horizontal distance of the marker."""

    def draw(self, site, rng):
        starts = np.array(site.uavs.starts, float)  # the guide's is the first
        bearings = rng.uniform(0, 2 * np.pi, len(starts) - 1)
        starts[1:, :2] = starts[0, :2] + self.start_distance_m * np.c_[np.cos(bearings), np.sin(bearings)]
        position = starts[0, :2] + rng.uniform(-1, 1, 2) * self.marker_spread_m
        marker = target_at(site, np.append(position, site.target.size[2] / 2))
        # No UAV has a `goal` sensor, so only the rewards and the endings read these goals.
        goals = np.c_[np.tile(position, (len(starts), 1)), starts[:, 2]]
        return furnish(site, rng, starts, goals=goals, solids=marker[None], targets=1)

    @reward(1)
    def progress(self, state):
        """Metres gained towards the point above the marker."""
        return state.distance_before - state.distance

    @ending(success=True)
    def arrived(self, state):
        """Each follower arrives by itself, and the guide's flight ends with the last follower's."""
        is_follower = state.get_group_mask("followers")
        is_near = np.linalg.norm((state.goals - state.position)[..., :2], axis=-1) < self.arrival_m
        have_all_arrived = (is_near | state.succeeded)[:, is_follower].all(axis=1, keepdims=True)
        return np.where(is_follower, is_near, have_all_arrived)
