import json
import subprocess
import sys

import numpy as np
import pytest
import shapely
from click.testing import CliRunner
from PIL import Image

from skysweep.agents.planner.config import FlightSettings
from skysweep.agents.planner.evaluation.benchmark import SceneBenchmark
from skysweep.agents.planner.trials import DqnTrial
from skysweep.agents.planner.vin.weights import Weights
from skysweep.agents.trial import Surroundings
from skysweep.cluster.cli.commands.planner import command
from skysweep.cluster.ray import planner_evaluation
from skysweep.cluster.ray.session import ray_session
from skysweep.core.errors import SkysweepError
from skysweep.envs.maps.grid import Route

ROWS = ["." * 40] * 10 + ["@" * 36 + "...."] + ["." * 40] * 17 + ["@" * 40, "." * 40]
SCEN = "version 1\n" + "".join(
    f"0\ta.map\t40\t30\t{route}\n" for route in ("0 0 0 20 81.5", "0 0 0 29 0", "0 10 0 0 0")
)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.map").write_text("type octile\nheight 30\nwidth 40\nmap\n" + "\n".join(ROWS))
    (tmp_path / "a.scen").write_text(SCEN)


def fly(arguments):
    return CliRunner().invoke(command, ["fly", *arguments.split()], catch_exceptions=False).stdout


def test_paths_file_lists_all_routes_in_order(tmp_path):
    report = json.loads(fly("a.map --scen a.scen --paths p.jsonl --picture p.png --json"))
    lines = [json.loads(line) for line in (tmp_path / "p.jsonl").read_text().splitlines()]
    assert report["success_rate"] == pytest.approx(1 / 3)
    assert report["outcomes"] == {"reached": 1, "unreachable": 1, "blocked_start": 1}
    ends = [(line["reached"], line["cells"][0], line["cells"][-1]) for line in lines]
    assert ends == [(True, [0, 0], [0, 20]), (False, [0, 0], [0, 0]), (False, [0, 10], [0, 10])]
    assert Image.open("p.png").width > 3 * Image.open("p.png").height  # the route, the view and the value map


def test_unreachable_goal_is_reported_in_text():
    assert "unreachable" in fly("a.map --start 0,0 --goal 0,29")


def test_random_weights_fail():
    assert json.loads(fly("a.map --start 0,0 --goal 0,20 --weights random --json"))["success_rate"] == 0


def test_a_ros_map_takes_metres(tmp_path):
    Image.fromarray(np.full((20, 30), 254, np.uint8)).save("r.pgm")
    header = "image: r.pgm\nresolution: 0.5\norigin: [-5, -5, 0]\noccupied_thresh: 0.65\nfree_thresh: 0.2\n"
    (tmp_path / "r.yaml").write_text(header)
    assert "14.1 cells (7.1 m)" in fly("r.yaml --metres --start -5,-5 --goal 0.2,0.2 --paths p.jsonl")
    cells = json.loads((tmp_path / "p.jsonl").read_text())["cells"]
    assert (cells[0], cells[-1]) == ([0, 19], [10, 9])


def test_city_accepts_degrees_metres_or_sampled_routes(tmp_path):
    """Two buildings on the equator, where a degree is 111 km: a long one, and one 780 m to its north."""
    boxes = (shapely.box(-0.001, -0.0036, 0.001, -0.0034), shapely.box(0, 0.0034, 0.0002, 0.0036))
    features = [{"properties": {"building": "yes"}, "geometry": box.__geo_interface__} for box in boxes]
    (tmp_path / "c.geojson").write_text(json.dumps({"features": features}))
    fly("c.geojson --degrees --start 0.0009,-0.00366 --goal 0.0009,-0.003 --paths degrees.jsonl --picture c.png")
    fly("c.geojson --metres --start -404.7,100.2 --goal -331.7,100.2 --paths metres.jsonl")
    degrees, metres = (json.loads((tmp_path / f"{name}.jsonl").read_text()) for name in ("degrees", "metres"))
    assert degrees == metres and degrees["reached"] and 80 < degrees["length"] < 95  # round the east end
    assert degrees["cells"][0][1] > degrees["cells"][-1][1]  # north is up
    drawn = json.loads(fly("c.geojson --flights 3 --json"))
    assert drawn["buildings"] == {"loaded": 2, "without_height": 2, "skipped": {}}
    assert drawn["reached"] == 3 and drawn["median_length_m"] >= 600 and 1 <= drawn["median_length_ratio"] < 1.1
    with pytest.raises(SkysweepError, match=r"the goal 60.1,24.9 is off the map; longitude runs from -0.0011"):
        fly("c.geojson --degrees --start 0,0 --goal 60.1,24.9")
    with pytest.raises(SkysweepError, match=r"the start -387,0 is in a building .* north,east in metres"):
        fly("c.geojson --metres --start -387,0 --goal 0,0")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.map --start 0,10 --goal 0,0", "the start 0,10 is blocked"),
        ("a.map --start 0,0 --goal 40,0", "the goal 40,0 is off the map"),
        ("a.map --start 0,0", "both --start X,Y and --goal"),
        ("a.map --start 0.5,0 --goal 1,1", "two integers"),
        ("a.map a.scen", "after --scen"),
        ("a.map --scen a.scen --paths a.scen", "would be overwritten"),
        ("a.map --scen a.scen --paths nowhere/p.jsonl", "directory does not exist"),
        ("a.map --scen a.scen prior_map=true", "is flown on the grid"),
        ("a.map --scen a.scen sectons=100", "did you mean 'sections'"),
        ("a.map --scen a.scen --weights .", "contains no planner weights"),
        ("a.map --scen a.scen --metres", "contains cells"),
        ("village", "one of buildings, hills, walls, town"),
        ("town --goal 600,0", "off the map"),
    ],
)
def test_invalid_arguments_error_names_cause(arguments, cause):
    with pytest.raises(SkysweepError, match=cause):
        fly(arguments)


@pytest.mark.slow
def test_a_few_flights_import_neither_torch_nor_ray():
    script = (
        "import sys; from skysweep.cluster.cli import cli;"
        "cli.main('planner fly town --goal 250,60 --json'.split(), standalone_mode=False);"
        "assert not {'torch', 'ray', 'mlflow', 'matplotlib'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["routes"] == 1


@pytest.mark.slow
def test_the_same_flight_runs_on_airsims_protocol():
    arguments = "walls --goal 220,45 --json surprises=1 lidar_beams=90 "
    embedded, airsim = (json.loads(fly(arguments + more)) for more in ("", "simulator=airsim airsim.command=serve"))
    assert airsim["success_rate"] == 1
    assert airsim["mean_flight_s"] == pytest.approx(embedded["mean_flight_s"], abs=2)


@pytest.mark.slow
def test_a_trained_run_can_be_flown(skysweep):
    sizes = ["data.maps=16", "stop.epochs=1", "evaluation.maps=5", "evaluation.routes=1"]
    done = skysweep("planner", "train", *sizes, "--json")
    assert done.returncode == 0, done.stderr
    run = json.loads(done.stdout)
    assert run["evaluation"]["maps"] == 5
    done = skysweep("planner", "fly", "a.map", "--scen", "a.scen", "--weights", run["run_id"], "--json")
    assert json.loads(done.stdout)["success_rate"] == 0  # one update teaches nothing, and the shipped weights arrive


@pytest.fixture(scope="class")
def _ray():
    with ray_session(2):
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("_ray")
class TestOnRay:
    def test_long_benchmark_moves_to_ray_with_same_results(self, monkeypatch):
        benchmark = SceneBenchmark(
            "buildings", Route((220, 25), (220, 110)), range(5), FlightSettings(), Weights.load()
        )
        local, spread, on_ray = list(planner_evaluation.run_benchmark(benchmark, 1)), [], planner_evaluation._run_on_ray
        monkeypatch.setattr(planner_evaluation, "_SAMPLE_S", 0)
        monkeypatch.setattr(planner_evaluation, "_RAY_THRESHOLD_S", 0)
        monkeypatch.setattr(planner_evaluation, "count_local_cpus", lambda: 2)
        monkeypatch.setattr(planner_evaluation, "_run_on_ray", lambda *args: spread.append(args[1]) or on_ray(*args))
        assert [result.cells.tolist() for result in planner_evaluation.run_benchmark(benchmark)] == [
            result.cells.tolist() for result in local
        ]
        assert spread == [range(1, 5)]

    def test_worker_error_reaches_caller_unchanged(self):
        with pytest.raises(SkysweepError, match=r"^--method vin expects up to 32"):
            fly("a.map --scen a.scen --method vin --workers 2")

    def test_workers_share_pooled_airsim_instances(self):
        arguments = (
            "walls --goal 220,35 --flights 2 --workers 2 --json lidar_beams=90 simulator=airsim airsim.command=serve"
        )
        assert json.loads(fly(arguments))["reached"] == 2

    @pytest.mark.filterwarnings("ignore:.*Overriding environment")
    def test_dqn_trains_and_resumes_from_checkpoint(self, tmp_path):
        config = DqnTrial(size=8, episodes=10, stop={"env_steps": 200})
        first, second = (config.trainer(Surroundings(tmp_path)) for _ in range(2))
        first.save(tmp_path / "untrained")
        progress = first.step()
        assert (progress.steps, progress.done) == (200, True)
        summary = first.finish(tmp_path)
        second.load(tmp_path / "model")
        assert second.finish(tmp_path / "again") == summary
        saved = [(tmp_path / name / "dqn.safetensors").read_bytes() for name in ("untrained", "model", "again/model")]
        assert saved[0] != saved[1] == saved[2]
