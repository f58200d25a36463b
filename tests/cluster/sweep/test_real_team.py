"""A tiny real FF-PPO sweep, in which an env runner and the driver are killed."""

import contextlib
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import psutil
import pytest
from safetensors.numpy import load

from skysweep.agents.detector.runtime import OnnxYolo
from skysweep.agents.policies.team import Team
from skysweep.cluster.tracking.client import get_tracking_uri
from skysweep.cluster.tracking.runs import fetch_model

TINY = {
    "kind": "ffppo",
    "extends": "quick",
    "detector": "truth",
    "ppo": {"batch": 64, "minibatch": 64, "epochs": 1, "kl_weight": 0.2, "kl_target": 10},
    "compute": {"worlds": 4, "threads": 1, "env_runners": 1},
    "evaluation": {"episodes": 2, "candidates": 1, "pictures": False, "detector": "yolo"},
    "scenario": {"max_steps": 10},
    "stop": {"env_steps": 10**6},
}
PREDICT = """
import json, sys, mlflow, numpy as np
model = mlflow.pyfunc.load_model(sys.argv[1])
frames, px = np.full((3, 4, 84, 84), 9, np.uint8), int(sys.argv[2])
given = model.predict({"uav": [0, 1, 2], "frames": frames, "boxes": np.zeros((3, 5))})
detected = model.predict({"uav": [0, 1, 2], "frames": frames, "pictures": np.zeros((3, px, px, 3), np.uint8)})
print(json.dumps([given.tolist(), detected.tolist()]))
"""


def read_optimiser_state(job):
    with zipfile.ZipFile(io.BytesIO(job.storage.read(job.trials[0].checkpoints[-1].path))) as archive:
        return load(archive.read("optimisers.safetensors")), json.loads(archive.read("counts.json"))["team_steps"]


@pytest.mark.slow
def test_ppo_trial_resumes_after_kills_and_loads_from_the_registry(job, monkeypatch):
    job.write(**TINY, sweep={"checkpoint_s": 0})
    driver = job.start()
    job.wait_until(lambda: job.trials and job.trials[0].steps)
    (runner,) = [
        process for process in psutil.Process(driver.pid).children(recursive=True) if "ray::Sampler" in process.name()
    ]
    runner.kill()
    job.wait_until(
        lambda: [
            process
            for process in psutil.Process(driver.pid).children(recursive=True)
            if "ray::Sampler" in process.name() and process != runner
        ]
    )
    killed_at = job.trials[0].steps
    job.wait_until(lambda: job.trials[0].steps > killed_at)
    descendants = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    driver.wait()
    before, steps_before = read_optimiser_state(job)

    result = job.run(f"sweep.budget.steps={steps_before + 1}")
    for member in descendants:  # Ray's agents would stay for a minute
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    after, steps_after = read_optimiser_state(job)
    run = job.runs()["0"]
    updates = job.get_metric_curve(run, "perf/learn_s")
    assert steps_after == result["trials"][0]["steps"] == updates[-1][0] > steps_before
    assert len({step for step, _ in updates}) == len(updates)
    assert max(np.diff([0, *(step for step, _ in updates)])) < 2 * 64
    assert after["uav_0/0/step"] > before["uav_0/0/step"]
    weights = [value for _, value in job.get_metric_curve(run, "uav/uav_0/kl_weight")]
    assert weights == sorted(weights, reverse=True), "far below its target, the coefficient only falls"

    monkeypatch.setenv("MLFLOW_TRACKING_URI", get_tracking_uri())
    directory = fetch_model(job.name)
    command = [sys.executable, "-c", PREDICT, f"models:/{job.name}@best", str(OnnxYolo(directory / "detector").px)]
    given, detected = json.loads(subprocess.run(command, capture_output=True, check=True, cwd=job.directory).stdout)
    team = Team.load(directory)
    observation = {"image": np.full((1, 4, 84, 84), 9), "box": np.zeros((1, 5))}
    expected = [team.step(uav, observation)[0][0] for uav in range(3)]
    np.testing.assert_allclose([given, detected], [expected, expected], atol=1e-5)
