"""Land on a deck that drives in a circle, in gusts."""

import numpy as np

from skysweep.envs.geometry.primitives import solid
from skysweep.envs.missions import Mission, ending, furnish, reward, spread_starts
from skysweep.envs.sensors import Sensor, Spec

DECK_HEIGHT_M = 1.0


class Landing(Mission):
    deck_side_m: float = 2.0
    max_deck_speed_mps: float = 3.0
    max_touchdown_mps: float = 1.0  # relative to the deck

    def draw(self, site, rng):
        size = self.deck_side_m, self.deck_side_m, DECK_HEIGHT_M
        deck = solid("box", (0, 0, DECK_HEIGHT_M / 2), size, "#f2711c", rng.uniform(-np.pi, np.pi))
        goals = np.array([[0, 0, DECK_HEIGHT_M]])
        return furnish(site, rng, spread_starts(site, rng), goals=goals, solids=deck[None], moving=1)

    def memory(self, site):
        return {"speed": np.zeros(1), "turn_rate": np.zeros(1), "deck_velocity": np.zeros((1, 3))}

    def begin(self, state, world, layout, rng):
        state.memory["speed"][world] = rng.uniform(0, self.max_deck_speed_mps)
        state.memory["turn_rate"][world] = rng.uniform(-0.2, 0.2)

    def advance(self, state, worlds):
        step_s, memory = state.site.step_s * worlds[:, None], state.memory
        state.poses[..., 3] += memory["turn_rate"] * step_s
        yaw = state.poses[..., 3]
        memory["deck_velocity"][..., :2] = memory["speed"][..., None] * np.stack([np.cos(yaw), np.sin(yaw)], axis=-1)
        state.poses[..., :3] += memory["deck_velocity"] * step_s[..., None]
        state.goals[..., :2] = state.poses[..., :2]

    def compute_relative_speed(self, state):
        return np.linalg.norm(state.velocity - state.memory["deck_velocity"], axis=-1)

    def allows_contact(self, state):
        offset = state.position - state.goals
        is_above_deck = (np.linalg.norm(offset[..., :2], axis=-1) < self.deck_side_m / 2) & (offset[..., 2] > 0)
        return is_above_deck & (self.compute_relative_speed(state) < self.max_touchdown_mps)

    @ending(success=True)
    def landed(self, state):
        return state.contact  # any contact that is not allowed has already ended the flight as a collision

    @reward(1)
    def progress(self, state):
        goals_before = state.goals - state.memory["deck_velocity"] * state.site.step_s
        return np.linalg.norm(goals_before - state.position_before, axis=-1) - state.distance

    @reward(-0.3)
    def haste(self, state):
        return np.maximum(self.compute_relative_speed(state) - 0.4 - state.distance, 0)


class DeckVelocity(Sensor):
    """The deck broadcasts its velocity, and the UAV subtracts its own."""

    def spec(self, site):
        return Spec((3,), unit="m/s", scale=1.5)

    def simulate(self, state):
        return lambda state, rng: state.memory["deck_velocity"]

    def observe(self, raw, own):
        return raw - own.velocity
