import json

import pytest
from mlflow import MlflowClient


@pytest.mark.slow
def test_trained_detector_is_recorded_and_evaluated_by_run_name(skysweep, tmp_path):
    env = {"SKYSWEEP_HOME": str(tmp_path)}
    small = ["data.frames=64", "data.validation_frames=64", "data.test_frames=128", "stop.epochs=2"]
    arguments = ["detector-retarget", "scenario.name=mine", "optimiser.lr=1e-4", *small, "--name", "eyes", "--json"]
    trained = skysweep("detector", "train", *arguments, env=env)
    assert trained.returncode == 0, trained.stderr
    run = json.loads(trained.stdout)

    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    assert [point.step for point in client.get_metric_history(run["run_id"], "val/map50")] == [1, 2]
    assert {"model", "predictions.png"} <= {item.path for item in client.list_artifacts(run["run_id"])}

    picture = tmp_path / "seen.png"
    scored = skysweep("detector", "evaluate", "eyes", "--frames", 128, "--picture", picture, "--json", env=env)
    report = json.loads(scored.stdout)
    assert report["map50"] == pytest.approx(run["evaluation"]["map50"]) and report["map50"] > 0.7
    assert report["source"] == "varied scenes of mine" and picture.is_file()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["train", "quick"], "got ffppo"), (["train", "data.frame=5"], "did you mean 'frames'")],
)
def test_invalid_arguments_produce_one_line_error(skysweep, arguments, cause):
    done = skysweep("detector", *arguments)
    assert done.returncode == 1 and cause in done.stderr and len(done.stderr.splitlines()) == 1
