import csv
import json
import math
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from skysweep.agents import detector
from skysweep.agents.evaluation import rollouts
from skysweep.agents.evaluation.recording import RecordingOptions
from skysweep.agents.evaluation.results import Evaluation
from skysweep.agents.policies.team import Team
from skysweep.agents.seeding import SeedNamespace, make_episode_seeds
from skysweep.agents.trials import PpoTrial
from skysweep.cluster.cli import cli
from skysweep.cluster.ray import policy_evaluation
from skysweep.core.errors import SkysweepError

# Flying due north, uav_0 reaches the marker and uav_1 meets the zone.
LANES = {
    "name": "lanes",
    "max_steps": 40,
    "bounds": {"north": [-10, 60], "east": [-30, 30], "altitude": [0, 25]},
    "uavs": {"starts": [[0, 0, 5], [0, 14, 5]], "spread": [1, 1, 0], "altitude_band": [3, 5]},
    "target": {"centre": [40, 0, 5], "spread": [2, 0, 0]},
    "no_fly_zones": [{"at": [19, 14], "radius": 4, "top_radius": 4, "height": 20}],
}


def save_constant_policy(action, directory):
    team = Team(PpoTrial().changed({"scenario": LANES, "network": {"channels": [2, 2, 2], "hidden": [4]}}))
    for policy in team.policies.values():
        policy.mean.weight.data.zero_()
        policy.mean.bias.data = torch.tensor(action)
    team.save(directory)
    return str(directory)


@pytest.fixture
def north(tmp_path):
    return save_constant_policy([1.0, 0, 0], tmp_path / "north")


def evaluate(*args):
    result = CliRunner().invoke(cli, ["evaluate", *map(str, args), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.mark.slow
def test_report_has_failure_positions_and_perturbations(north):
    options = ["--lose", "uav_1", "--lose", "1@30", "--dropout", 1, "--drift", 9]
    report = evaluate(north, "--episodes", 10, *options)
    assert (report["success_rate"], report["episodes"], report["detector"]) == (0, 10, "yolo")
    assert report["interval"] == pytest.approx([0, 0.2775], abs=1e-4)
    assert report["failures"] == [{"cause": "zone", "uav": "uav_1", "north": 15, "east": 15, "count": 10}]
    conditions = report["conditions"]
    assert conditions["lose uav_1"]["success_rate"] == 1
    assert conditions["lose 1@30"]["success_rate"] == 0
    assert conditions["dropout 1"]["outcomes"]["arrived"] == 0
    assert conditions["drift 9"]["outcomes"]["bounds"] > 0.5


def test_two_runs_are_compared_on_the_same_episodes(north, tmp_path):
    hovering = save_constant_policy([0.0, 0, 0], tmp_path / "hovering")
    clear = ["scenario.no_fly_zones=[]", "scenario.uavs.starts=[[0, 0, 5], [-6, 0, 5]]"]
    against = evaluate(north, *clear, "--episodes", 8, "--detector", "truth", "--against", hovering)["against"]
    assert (against["difference"], against["only_first"], against["only_second"]) == (1, 8, 0)
    assert against["p_value"] == pytest.approx(2 / 2**8)


def test_trajectories_run_from_step_zero_to_each_uavs_end(north, tmp_path):
    evaluate(north, "--episodes", 3, "--detector", "truth", "--trajectories", tmp_path / "t.csv")
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert lines[0] == (
        "episode,step,uav,north,east,altitude,target_north,target_east,target_altitude,yaw_deg,outcome,"
        "roll_deg,pitch_deg,action_0,action_1,action_2"
    )
    rows = [
        {key: value if key == "outcome" else float(value or "nan") for key, value in row.items()}
        for row in csv.DictReader(lines)
    ]
    arriving, failing = ([row for row in rows if (row["episode"], row["uav"]) == (2, uav)] for uav in (0, 1))
    assert [row["step"] for row in arriving] == list(range(len(arriving)))
    assert abs(arriving[0]["north"]) <= 1
    assert 8 < arriving[-1]["target_north"] - arriving[-1]["north"] < 13
    assert failing[-2]["north"] < 15.2 and failing[-1]["north"] > 15
    assert [row["outcome"] for row in (*arriving[-2:], failing[-1])] == ["", "arrived", "zone"]
    assert [row["action_0"] for row in arriving[:-1]] == [1] * (len(arriving) - 1)
    assert arriving[1]["pitch_deg"] < -1 and abs(arriving[1]["roll_deg"]) < 1
    assert math.isnan(arriving[-1]["action_0"])


def test_layouts_plot_and_video_match_episodes(north, tmp_path):
    files = {"--layouts": "l.jsonl", "--trajectories": "t.csv", "--video": "v.gif", "--plot": "p.png"}
    args = [word for option, name in files.items() for word in (option, tmp_path / name)]
    wall = "scenario.obstacles=[{at: [10, -20], size: [1, 6, 2], base: 4, yaw_deg: 30}]"
    evaluate(north, wall, "--episodes", 2, "--detector", "truth", *args)
    last = json.loads((tmp_path / "l.jsonl").read_text().splitlines()[-1])
    row = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))[-1]
    assert last["targets"] == [[float(row[f"target_{axis}"]) for axis in ("north", "east", "altitude")]]
    angles = {"yaw_deg": 30, "roll_deg": 0, "pitch_deg": 0}
    assert last["solids"][1] == {"shape": "box", "centre": [10, -20, 5], "size": [1, 6, 2]} | angles
    assert Image.open(tmp_path / "v.gif").n_frames > 20 and Image.open(tmp_path / "p.png").width > 400


@pytest.mark.slow
def test_constant_policy_is_unaffected_by_sensor_ablation(north):
    args = ["scenario.no_fly_zones=[]", "scenario.uavs.starts=[[0, 0, 5], [-6, 0, 5]]", "--detector", "truth"]
    conditions = evaluate(north, *args, "--episodes", 3, "--without", "marker", "--robustness")["conditions"]
    assert {"without marker", "30% less light", "MuJoCo"} < conditions.keys()
    assert {report["success_rate"] for report in conditions.values()} == {1}
    with pytest.raises(SkysweepError, match="use one of image, box, marker"):
        evaluate(north, "--without", "depth")


def test_scenario_with_other_team_size_is_rejected(north):
    with pytest.raises(SkysweepError, match="2 UAVs, but three-gaps has 3"):
        evaluate(north, "--scenario", "three-gaps")


@pytest.mark.slow
def test_distributed_evaluation_equals_local_evaluation(north, monkeypatch):
    monkeypatch.setattr(rollouts, "BATCH_EPISODES", 3)
    shipped = str(Path(detector.__file__).with_name("shipped"))
    target = policy_evaluation.EvaluationTarget.load(north, {"detector": "calibrated", "detector_weights": shipped})
    tracks = []
    for use_ray in (False, True):
        batches = rollouts.split_batches(make_episode_seeds(SeedNamespace.EVALUATION, 0, 7))
        with policy_evaluation.open_evaluator(target.config, use_ray) as run_batches:
            result = Evaluation.concatenate(run_batches(target, rollouts.Perturbation(), batches, RecordingOptions()))
        tracks.append({index: trajectory.track.tolist() for index, trajectory in result.trajectories.items()})
    assert len(tracks[0]) == 7
    assert tracks[0] == tracks[1]
