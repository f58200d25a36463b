"""Train a team with Stable-Baselines3, and score it on the episodes that skysweep's own teams fly."""

import sys

import supersuit
from stable_baselines3 import PPO

from skysweep import evaluate
from skysweep.envs import parallel_env

SCENARIO = "three-gaps"
steps, episodes = map(int, sys.argv[1:] or (100_000, 200))

# SuperSuit shows each UAV to the learner as one env, so the team shares one policy.
team = supersuit.pettingzoo_env_to_vec_env_v1(parallel_env(SCENARIO, keep_agents=True))
worlds = supersuit.concat_vec_envs_v1(team, 2, base_class="stable_baselines3")
model = PPO("MultiInputPolicy", worlds, n_steps=32, batch_size=96, n_epochs=3).learn(steps)


class Pilots:
    def __init__(self, scenario, n_worlds):
        self.shape = n_worlds, len(scenario.uav_names)

    def act(self, step):
        rows = {sensor: values.reshape(-1, *values.shape[2:]) for sensor, values in step.observation.items()}
        actions, _ = model.predict(rows, deterministic=True)
        return actions.reshape(*self.shape, -1)


print(evaluate(Pilots, scenario=SCENARIO, detector="truth", episodes=episodes))
