import numpy as np
import pytest

from skysweep.envs.rewards import Outcome, RewardWeights
from skysweep.envs.scene.scenario import Scenario
from skysweep.envs.simulator import Status
from skysweep.envs.simulators.embedded.simulator import EmbeddedSimulator
from skysweep.envs.task.batched_env import Task, TaskConfig

NORTH = (1, 0, 0)
LANE = Scenario.model_validate(
    {
        "max_steps": 60,
        "bounds": {"north": [-10, 80], "east": [-20, 20], "altitude": [0, 25]},
        "uavs": {"starts": [[0, 0, 5]], "altitude_band": [3, 6]},
        "target": {"centre": [60, 0, 5]},
    }
)


def run_episode(scenario, action, detector=None, simulators=EmbeddedSimulator, **rules):
    task = Task(TaskConfig(scenario, **rules), 1, detector, simulators)
    task.begin(0, 0)
    steps = [task.step()]
    while not steps[-1].finished:
        steps.append(task.step(np.broadcast_to(np.array(action, float), (*task.shape, 3))))
    episode = steps[-1].finished[0]
    return episode, dict(zip(task.reward_names, episode.rewards[0], strict=True)), steps


def test_an_approach_earns_metres_then_box_growth_then_arrival():
    episode, terms, steps = run_episode(LANE, NORTH)
    assert episode.success
    assert 9 < 60 - episode.ends[0, 0] < 12
    assert 37 < terms["progress"] <= 40
    areas = [step.observation["box"][0, 0, 4] for step in steps]
    assert areas[-2] <= 0.01 < areas[-1]
    assert 0 < terms["area"] < 200 * areas[-2]
    assert steps[-1].reward[0, 0] == terms["arrival"] == 20
    assert sum(step.reward[0, 0] for step in steps) == pytest.approx(sum(terms.values()))


@pytest.mark.parametrize(
    ("changes", "action", "outcome"),
    [
        ({"no_fly_zones": [{"at": [20, 0], "radius": 0.2, "top_radius": 0.2, "height": 20}]}, NORTH, Outcome.ZONE),
        ({"obstacles": [{"at": [20, 0], "size": [0.05, 9, 20]}]}, NORTH, Outcome.COLLISION),
        ({"uavs.altitude_band": [-9, 6]}, (0, 0, -1), Outcome.COLLISION),
        ({}, (0, 1, 0), Outcome.BOUNDS),
    ],
)
def test_each_crash_is_counted_by_cause_and_costs_twenty(changes, action, outcome):
    episode, _, steps = run_episode(LANE.changed(changes), action)
    assert (episode.outcomes[0], episode.success, steps[-1].reward[0, 0]) == (outcome, False, -20)


@pytest.mark.parametrize(("climb", "altitude"), [(9, 6), (-1, 3)])
def test_the_barometer_holds_the_band_until_the_time_out(climb, altitude):
    episode, terms, _ = run_episode(LANE, (0, 0, climb))
    assert (episode.outcomes[0], episode.steps[0], terms["crash"]) == (Outcome.TIMEOUT, 60, 0)
    assert episode.ends[0, 2] == pytest.approx(altitude, abs=0.05)


@pytest.mark.parametrize("box", [(0.0, 0.0, 0.2, 0.2), (0.0, 0.0, 1.0, 1.0)])
def test_a_large_box_that_is_not_the_target_is_a_false_arrival(box):
    def detect_wrong_box(reading, mask):
        return np.tile(box, (mask.sum(), 1))

    detect_wrong_box.colour_px = 0
    episode, terms, _ = run_episode(LANE.changed({"uavs.starts": [[30, 0, 5]]}), NORTH, detect_wrong_box)
    assert (episode.outcomes[0], terms["arrival"], terms["crash"]) == (Outcome.FALSE_ARRIVAL, 0, 0)


def test_the_others_fly_on_when_one_fails_and_the_team_has_failed():
    scenario = LANE.changed({"uavs.starts": [[0, 0, 5], [0, 18, 5]]})
    episode, _, steps = run_episode(scenario, [NORTH, (0, 1, 0)])
    assert episode.outcomes.tolist() == [Outcome.ARRIVED, Outcome.BOUNDS]
    assert not episode.success
    assert sum(step.moved[0] for step in steps).tolist() == episode.steps.tolist()
    assert episode.steps[1] < episode.steps[0]


def test_progress_is_towards_the_known_centre_and_not_the_true_target():
    first_rewards = [run_episode(LANE.changed({"target.spread": [0, s, 0]}), NORTH)[2][3].reward for s in (0, 15)]
    assert first_rewards[0] == first_rewards[1] > 0


def test_the_precise_position_baseline_has_no_box_and_arrives_by_distance():
    episode, terms, steps = run_episode(LANE, NORTH, precise_position=True)
    assert episode.success
    assert 7.5 < np.linalg.norm(episode.ends[0] - episode.target) < 10
    assert terms["area"] == 0
    assert not any(step.observation["box"].any() for step in steps)


def test_crowding_is_felt_only_beside_a_teammate():
    scenario = LANE.changed({"uavs.starts": [[0, 0, 5], [0, 2.5, 5], [0, 9, 5]]})
    _, _, steps = run_episode(scenario, (0, 0, 0), reward=RewardWeights(crowding=-1))
    assert steps[1].reward[0] == pytest.approx([-0.5, -0.5, 0], abs=1e-6)


def test_a_berth_is_measured_from_the_zones_side_at_the_uavs_altitude_or_from_its_top():
    zones = [{"at": [0, 0], "radius": 6, "top_radius": 2, "height": 10}]
    zones.append({"at": [30, 0], "radius": 3, "top_radius": 3, "height": 1})
    scenario = LANE.changed({"uavs.starts": [[0, 6, 5], [30, 0, 5], [0, 12, 5]], "no_fly_zones": zones, "max_steps": 1})
    _, _, steps = run_episode(scenario, (0, 0, 0), reward=RewardWeights(berth=-1))
    assert steps[1].reward[0] == pytest.approx([-0.6, -0.2, 0], abs=1e-3)


def test_flight_levels_divide_the_altitude_band():
    starts = [[0, -10, 5], [0, 0, 5], [0, 10, 5]]
    scenario = LANE.changed({"uavs.starts": starts, "uavs.altitude_band": [3, 10], "max_steps": 1})
    _, _, steps = run_episode(scenario, (0, 0, 0), reward=RewardWeights(flight_level=-1))
    assert steps[1].reward[0] == pytest.approx([-2, -1.5, -5], abs=1e-3)


def test_centring_pays_for_flying_towards_the_box_and_not_past_it(three_gaps):
    state = Task(TaskConfig(three_gaps), 1).state
    state.box_before[...], state.goals[...] = (0.7, 0.4, 0.8, 0.5, 0.01), (10, 0, 0)
    state.position[0] = (0, 2, 0), (2, 0, 0), (2, 1, 0)  # the box lies 1 m to the right for each 2 m ahead
    assert three_gaps.mission.centring(state)[0] == pytest.approx([1, -0.5, 0], abs=1e-6)


def test_the_way_to_a_door_far_to_the_side_is_paid_and_ramming_the_wall_is_not():
    wall = LANE.changed({"obstacles": [{"at": [12, -3], "size": [1, 34, 25]}], "max_steps": 5})
    rewards = [run_episode(wall, action, reward=RewardWeights(detour=1))[1] for action in (NORTH, (0.5, 0.7, 0))]
    direct, detouring = (terms["progress"] + terms["detour"] for terms in rewards)
    assert rewards[0]["progress"] > rewards[1]["progress"] and detouring > direct + 2


def test_sixteen_uavs_fly():
    episode, _, _ = run_episode(LANE.changed({"uavs.starts": [[0, 2 * i - 15, 5] for i in range(16)]}), (-1, 0, 0))
    assert episode.outcomes.tolist() == [Outcome.BOUNDS] * 16


def scripted(statuses):
    class IntermittentSimulator(EmbeddedSimulator):
        def read(self):
            reading = super().read()
            reading.status[0] = next(statuses, Status.READY)
            return reading

    return IntermittentSimulator


@pytest.mark.parametrize("fault", [Status.BUSY, Status.LOST])
def test_a_slow_or_lost_simulator_changes_no_score(fault):
    statuses = iter([fault, Status.READY, Status.READY, fault, fault])
    (plain, terms, _), (intermittent, same, steps) = (
        run_episode(LANE, NORTH),
        run_episode(LANE, NORTH, None, scripted(statuses)),
    )
    assert (intermittent.success, intermittent.steps, same) == (True, plain.steps, terms)
    assert sum(step.lost[0] for step in steps) == (3 if fault == Status.LOST else 0)


def test_a_nan_action_stops_the_task():
    with pytest.raises(FloatingPointError):
        run_episode(LANE, (np.nan, 0, 0))
