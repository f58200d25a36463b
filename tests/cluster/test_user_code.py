"""The example project in docs/examples, whose own `envs/` and `agents/` must not clash with skysweep's."""

import json
import shutil
from pathlib import Path

import pytest

from skysweep.cluster.tracking.client import connect

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "docs/examples/own-code"
TINY = "stop.env_steps=1200 ppo.batch=400 compute.worlds=8 compute.threads=1 scenario.max_steps=20"
FEW = "evaluation.episodes=2 evaluation.candidates=1 evaluation.pictures=false"


@pytest.fixture
def run_in_project(skysweep, tmp_path):
    directory = shutil.copytree(EXAMPLE, tmp_path / "job")

    def run_command(line, cwd=directory):
        result = skysweep(*line.split(), "--json", cwd=cwd)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run_command


def test_custom_components_train_and_export_from_another_directory(run_in_project, tmp_path):
    trained = run_in_project(f"train own.yaml {TINY} {FEW}")
    metrics = connect().get_run(trained["run_id"]).data.metrics
    assert metrics["train/reward/envs.terms.effort"] < 0
    assert metrics["sim/gust_mps"] == 0.5
    assert trained["evaluation"]["detector"] == "agents.yellow:YellowPixels"
    assert (
        run_in_project(f"export {trained['run_id']} --detector-weights shipped", cwd=tmp_path)["max_action_error"]
        <= 1e-4
    )


def test_sweep_varies_custom_network(run_in_project):
    trials = run_in_project(f"sweep compare.yaml {TINY} {FEW}")["trials"]
    runs = [connect().get_run(trial["run_id"]) for trial in trials]
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    assert [run.data.params["network.custom"] == "agents.trunk:PooledTrunk" for run in runs] == [True, False]
    assert all(run.data.metrics["train/reward/envs.terms.effort"] < 0 for run in runs)


def test_submitted_job_includes_user_modules(run_in_project):
    files = run_in_project("submit compare.yaml --dry-run --ray http://127.0.0.1:8265")["files"]
    assert files == ["agents/trunk.py", "agents/yellow.py", "envs/gusty.py", "envs/terms.py"]


def test_custom_mission_option_is_swept_and_exported(run_in_project, tmp_path):
    directory = shutil.copytree(EXAMPLE.with_name("formation"), tmp_path / "ring")
    trials = run_in_project(f"sweep radii.yaml stop.env_steps=1024 scenario.max_steps=20 {FEW}", cwd=directory)[
        "trials"
    ]
    runs = [connect().get_run(trial["run_id"]).data for trial in trials]
    assert [float(run.params["scenario.mission.radius_m"]) for run in runs] == [6, 10]
    assert all(run.metrics["train/reward/unfinished"] < 0 < run.metrics["eval/mission/off_ring_m"] for run in runs)
    assert len(run_in_project(f"export {trials[0]['run_id']}", cwd=tmp_path)["bundles"]) == 8
