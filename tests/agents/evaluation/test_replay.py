import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import requests
from mlflow import MlflowClient
from playwright.sync_api import expect, sync_playwright

import skysweep
from skysweep.agents.evaluation import final_evaluation
from skysweep.agents.trial import Surroundings

pytestmark = pytest.mark.slow
TIMEOUT_S = 180


@pytest.fixture
def mlflow_url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True)
    try:
        deadline, url = time.monotonic() + TIMEOUT_S, f"http://127.0.0.1:{port}"
        while not is_healthy(url):
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.3)
        yield url
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def is_healthy(url):
    try:
        return requests.get(f"{url}/health", timeout=5).ok
    except requests.RequestException:
        return False


def test_crash_is_inspected_from_the_runs_page_in_mlflow(make_team, mlflow_url, tmp_path):
    name = "</script><b>wall</b>"
    team = make_team({"evaluation.episodes": 6, "scenario.name": name}, action=(0.75, 0, -0.25))
    (output_directory := tmp_path / "output").mkdir()
    final_evaluation.evaluate_model(team, Surroundings(tmp_path), output_directory)
    client = MlflowClient(mlflow_url)
    run_id = client.create_run("0").info.run_id
    client.log_artifacts(run_id, str(output_directory))

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1900, "height": 1000})
        page.set_default_timeout(TIMEOUT_S * 1000)
        page.route(lambda url: url.startswith("http") and not url.startswith(mlflow_url), lambda route: route.abort())
        page.goto(f"{mlflow_url}/#/experiments/0/runs/{run_id}/artifacts")
        page.get_by_text("replay.html").first.click()
        replay = page.frame_locator("iframe[src^='blob:']")
        replay.locator("#scene canvas").first.wait_for()
        expect(replay.locator("header strong")).to_have_text(name)
        expect(replay.locator("#episode option:checked")).to_contain_text("collision")
        slider = replay.get_by_label("Time")
        last_step = int(slider.get_attribute("max"))
        slider.fill(str(last_step - 4))
        expect(replay.locator("#clock")).to_contain_text(f"{(last_step - 4) / 4:.2f} s")
        expect(replay.locator("#policy td")).to_have_text(["0.75, 0.00, -0.25", "10.00"])
        expect(replay.locator("#images figcaption")).to_contain_text("depth")
        slider.press("End")
        expect(replay.locator("#state")).to_contain_text(f"collision at step {last_step}")


def test_replay_of_swarm_is_under_ten_megabytes(tmp_path):
    class WanderingPolicy:
        def __init__(self, scenario, env_count):
            self.shape, self.rng = scenario.action.spec().zeros(env_count, 64).shape, np.random.default_rng(0)

        def act(self, step):
            return self.rng.uniform(-0.05, 0.05, self.shape)

    scores = skysweep.evaluate(WanderingPolicy, scenario="swarm", episodes=4, record=range(4), quiet=True)
    scores.replay(path := tmp_path / "replay.html", range(4))
    assert scores.episodes.steps.min() == 200 and path.stat().st_size < 10e6
