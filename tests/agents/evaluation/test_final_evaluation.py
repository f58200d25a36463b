import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import ImageColor

import skysweep
from skysweep.agents.config.report_format import format_final_report
from skysweep.agents.evaluation import final_evaluation
from skysweep.agents.trial import Surroundings
from skysweep.cluster.cli import cli
from skysweep.core.errors import SkysweepError
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.visualization.colours import TARGET_COLOUR
from skysweep.envs.visualization.episode_renderer import EpisodeRenderer, FrameState

# Flying due north, `west` always hits the wall and `east` always arrives.
SIDES = {
    "scenario.max_steps": 44,
    "scenario.uavs": {"starts": [[0, -4, 5], [0, 4, 5]]},
    "scenario.mission.goals": [[18, -4, 5], [18, 4, 5]],
    "scenario.groups": {"west": {}, "east": {}},
    "evaluation": {"episodes": 4, "pictures": False},
}


def test_run_label_selects_the_episode_of_the_final_evaluation(make_team, tmp_path):
    team = make_team({"seed": 7, "evaluation.episodes": 24})
    final_evaluation.save_model(team, Surroundings(tmp_path), tmp_path)
    report = final_evaluation.evaluate_model(team, Surroundings(tmp_path), tmp_path).report
    assert {"flights.png", "flight.gif", "replay.html"} < {path.name for path in tmp_path.iterdir()}
    index = report["episode_successes"].rindex("0")
    arguments = ["evaluate", tmp_path / "model", "--replay", path := tmp_path / "one.html", "--film", f"run:{index}"]
    result = CliRunner().invoke(cli, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert json.loads(result.stdout)["return"] == report["return"]
    assert f'"episode run:{index}: collision"' in path.read_text()
    assert (
        f'"episode run:{report["episode_successes"].index("0")}: collision"' in (tmp_path / "replay.html").read_text()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--film", "run:1", "--film", "2"], "`run:` on every episode"),
        (["--film", "run:1", "--seed", "3"], "no numeric --seed"),
        (["--film", "first"], "expected an index"),
        (["--film", "200"], "from 0 to 199"),
        (["--seed", "run", "--episodes", "3"], "repeats the 200 episodes"),
        (["--opponent", "evader=script:straight"], "a scenario with `groups`"),
    ],
)
def test_invalid_options_are_rejected(make_team, tmp_path, arguments, message):
    make_team().save(tmp_path)
    with pytest.raises(SkysweepError, match=message):
        command = ["evaluate", str(tmp_path), "--replay", str(tmp_path / "r.html"), *arguments]
        CliRunner().invoke(cli, command, catch_exceptions=False)


def test_opposed_groups_report_their_own_success(make_team, tmp_path):
    text = "\n".join(
        format_final_report(final_evaluation.evaluate_model(make_team(SIDES), Surroundings(tmp_path), tmp_path).report)
    )
    assert "Success of west: 0.0%" in text and "Success of east: 100.0%" in text
    assert "learned little" not in text and "Success rate" not in text


def test_start_from_baseline_keeps_the_weights_of_a_frozen_group(make_team, tmp_path):
    make_team(SIDES, action=(0, 0, 0)).save(tmp_path / "hovering")
    make_team(SIDES).save(tmp_path / "flying")
    team = make_team(SIDES)
    team.config = team.config.changed({"start_from": "hovering", "scenario.groups.east.policy": "run:flying"})
    context = Surroundings(tmp_path, inputs={name: tmp_path / name for name in team.config.inputs()})
    baseline = final_evaluation.evaluate_model(team, context, tmp_path).report["started_from"]
    assert baseline["groups"]["east"]["success_rate"] == 1 and baseline["outcomes"]["collision"] == 0


def test_opposed_uavs_are_detected_without_groups(make_team):
    changes = {key: value for key, value in SIDES.items() if key != "scenario.groups"}
    result = skysweep.evaluate(make_team(changes), episodes=40, quiet=True).evaluation
    assert not result.is_opposed  # one UAV merely fails
    result.agents["outcome"][::2] = result.agents["outcome"][::2, ::-1].copy()
    text = "\n".join(format_final_report(result.make_report()))
    assert "uav_0 50.0%, uav_1 50.0%" in text and "learned little" not in text


def test_opponent_replaces_one_group(make_team, tmp_path):
    team = make_team(SIDES)
    make_team(SIDES | {"network.hidden": [6]}, action=(0, 0, 0)).save(tmp_path)
    hovering = skysweep.evaluate(team, episodes=1, opponent={"east": tmp_path}, quiet=True)
    assert hovering.flights.outcome.tolist() == ["collision", "timeout"]
    scripted = skysweep.evaluate(str(tmp_path), episodes=1, opponent="east=script:straight", quiet=True)
    assert scripted.flights.outcome.tolist() == ["timeout", "arrived"]
    assert scripted.report["groups"]["east"]["success_rate"] == 1


def test_stored_frozen_group_does_not_need_its_source_run(make_team):
    team = make_team(SIDES | {"scenario.groups": {"west": {}, "east": {"policy": "run:deleted-run"}}})
    assert skysweep.evaluate(team, episodes=1, quiet=True).flights.outcome.tolist() == ["collision", "arrived"]


def test_video_frame_draws_the_goal_at_its_current_position(make_team):
    config = make_team().config
    layout = draw_layout(config.scenario, 0)
    render = EpisodeRenderer(config.scenario, layout, config.get_task_config().outcomes(), "title")
    columns = []
    for east in (-10, 10):
        goals = np.array([[18.0, east, 5]])
        frame = render(FrameState(layout.starts[None], np.zeros(1), np.zeros((0, 4)), np.zeros(1, int), goals))
        is_goal = (np.asarray(frame) == ImageColor.getrgb(TARGET_COLOUR)).all(axis=-1)
        columns.append(np.nonzero(is_goal[:, :480])[1])
    assert columns[0].max() + 100 < columns[1].min()
