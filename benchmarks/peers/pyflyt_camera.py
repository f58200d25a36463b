"""PyFlyt with three quadrotors and 84x84 cameras, on bare ground. Prints camera frames per CPU second."""

import json
import time

import numpy as np
import pybullet
from PyFlyt.core import Aviary

frames, capture = 0, pybullet.getCameraImage


def count_frames(*args, **kwargs):
    global frames
    frames += 1
    return capture(*args, **kwargs)


pybullet.getCameraImage = count_frames
starts = np.array([[0, -12, 6.0], [0, 0, 6], [0, 12, 6]])
options = {"use_camera": True, "camera_resolution": (84, 84), "camera_FOV_degrees": 90}
aviary = Aviary(starts, np.zeros((3, 3)), "quadx", render=False, drone_options=options)
for _ in range(3):  # it compiles in its first steps
    aviary.step()
frames, began = 0, time.process_time()
while time.process_time() - began < 3:
    aviary.step()
print("\n" + json.dumps({"frames_per_s": frames / (time.process_time() - began)}), flush=True)
