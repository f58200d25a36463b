"""The failover policy, with scripted instances and a simulated clock, so that each sequence of events is certain."""

from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.core.errors import SkysweepError
from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.simulator import Sensors, Status
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.simulator import AirSimSimulator
from skysweep.envs.simulators.pooled import failover
from skysweep.envs.simulators.pooled.instance import InstanceError, InstanceResponse
from skysweep.envs.simulators.pooled.provider import InstanceLostError, PreemptedError
from skysweep.envs.simulators.pooled.step_snapshot import Snapshot

SCENARIO, SENSORS = load_scenario("three-gaps"), Sensors()
LAYOUT = draw_layout(SCENARIO, 0)
READY, BUSY, LOST = Status


class SimulatedClock:
    """Replaces both the simulator's clock and its event, so that waiting takes no real time."""

    now, is_set = 0.0, False

    def monotonic(self):
        self.now += 1e-6
        return self.now

    def wait(self, timeout_s):
        self.now += 1e-3 if self.is_set else timeout_s

    def set(self):
        self.is_set = True

    def clear(self):
        self.is_set = False


@pytest.fixture(autouse=True, scope="module")
def clock():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(failover, "time", clock := SimulatedClock())
        patch.setattr(failover, "threading", SimpleNamespace(Event=lambda: clock))
        yield clock


class ScriptedInstance:
    """Responds at once to `response_count` requests, and then raises `error`. Without an error it stops responding."""

    def __init__(self, response_count=np.inf, error=None, seconds=0.0):
        self.response_count, self.error, self.seconds = response_count, error, seconds
        self.request_times, self.is_killed = [], False

    def send(self, method, argument):
        future, self.response_count = Future(), self.response_count - 1
        self.request_times.append(failover.time.monotonic())
        if self.response_count >= 0:
            future.set_result(InstanceResponse(Snapshot.create_default(SCENARIO, SENSORS), seconds=self.seconds))
        elif self.error:
            future.set_exception(self.error)
        return future

    def kill(self):
        self.is_killed = True


class ScriptedProvider:
    """Returns one of `pending` per request: an instance, or an error."""

    def __init__(self, pending):
        self.pending = list(pending)

    def request_instances(self):
        future, items, self.pending = Future(), self.pending[:1], self.pending[1:]
        if items and isinstance(items[0], Exception):
            future.set_exception(items[0])
        else:
            future.set_result(items)
        return future

    def flush(self):
        pass


def start_simulator(world_count, provider, **config):
    simulator = AirSimSimulator(provider, AirSimConfig(**config), SCENARIO, world_count, SENSORS)
    for world in range(world_count):
        simulator.reset(world, LAYOUT)
    return simulator


def step(simulator, world_mask):
    flying = np.repeat(np.asarray(world_mask)[:, None], 3, axis=1)
    simulator.command(np.zeros((*flying.shape, 3)), flying)
    return simulator.read()


def retry_lost_worlds(simulator, read_count=30):
    for _ in range(read_count):
        for world in np.flatnonzero(simulator.read().status == LOST):
            simulator.reset(world, LAYOUT)


def test_waiting_for_instances_is_not_a_failure_and_each_is_used_on_arrival(clock):
    simulator = start_simulator(3, provider := ScriptedProvider([]))
    for _ in range(10):
        clock.now += 1000
        assert simulator.read().status.tolist() == [BUSY] * 3
    for count in (1, 2, 3):
        provider.pending.append(ScriptedInstance())
        for _ in range(10):
            reading = step(simulator, simulator.read().status == READY)
        assert sorted(reading.status) == [READY] * count + [BUSY] * (3 - count)
        assert (reading.metrics["instances"], reading.metrics["lost_episodes"]) == (count, 0)


ERRORS = st.sampled_from([InstanceLostError("died"), PreemptedError(), InstanceError("crashed")])


@given(st.integers(2, 5), st.lists(st.tuples(st.integers(0, 6), ERRORS), max_size=4), st.integers(1, 3))
def test_every_episode_finishes_if_one_instance_works(world_count, failing, healthy_count):
    instances = [ScriptedInstance(), *(ScriptedInstance(*arguments) for arguments in failing)]
    instances += [ScriptedInstance() for _ in range(healthy_count - 1)]
    simulator = start_simulator(world_count, ScriptedProvider(instances))
    steps_left, acting = np.full(world_count, 4), np.zeros(world_count, bool)
    for _ in range(500):
        status = step(simulator, acting).status
        for world in np.flatnonzero((status == LOST) & (steps_left > 0)):
            simulator.reset(world, LAYOUT)
            steps_left[world] = 4
        steps_left -= (status == READY) & (steps_left > 0)
        acting = (status == READY) & (steps_left > 0)
        if not steps_left.any():
            return
    pytest.fail(f"steps left: {steps_left}")


def test_failing_instances_end_the_trial_only_when_no_other_can_arrive():
    def create_provider(count):
        return ScriptedProvider(ScriptedInstance(0, InstanceError("no Vulkan")) for _ in range(count))

    retry_lost_worlds(start_simulator(2, create_provider(1)))
    for simulator in (
        start_simulator(2, create_provider(2)),
        start_simulator(2, create_provider(1), start_timeout_s=1),
    ):
        with pytest.raises(SkysweepError, match="keeps failing: no Vulkan"):
            retry_lost_worlds(simulator)


@pytest.mark.parametrize(
    "create_item", [lambda: InstanceError("no GPU"), lambda: ScriptedInstance(0, InstanceLostError("no GPU"))]
)
def test_actors_that_keep_dying_end_the_trial_by_the_same_rule(create_item):
    retry_lost_worlds(start_simulator(1, ScriptedProvider([create_item(), create_item(), ScriptedInstance()])))
    with pytest.raises(SkysweepError, match="keeps failing: no GPU"):
        retry_lost_worlds(start_simulator(1, ScriptedProvider(create_item() for _ in range(3))))


def test_back_off_doubles_up_to_its_limit_until_start_timeout():
    simulator = start_simulator(1, ScriptedProvider([instance := ScriptedInstance(2, InstanceError("crashed"))]))
    for world_mask in ([False], [True], [True]):
        step(simulator, world_mask)
    with pytest.raises(SkysweepError, match="keeps failing: crashed"):
        retry_lost_worlds(simulator, 1000)
    delays = np.diff(instance.request_times[2:])
    assert delays[:8] == pytest.approx([0.5, 1, 2, 4, 8, 16, 30, 30], abs=0.01) and 300 <= delays.sum() < 331


def test_only_time_spent_reading_counts_towards_a_request_timeout(clock):
    simulator = start_simulator(2, ScriptedProvider([silent := ScriptedInstance(0), ScriptedInstance()]))
    simulator.read()
    clock.now += 10_000
    assert step(simulator, [False, True]).status.tolist() == [BUSY, READY]
    while simulator.read().status[0] == BUSY:
        pass
    assert silent.is_killed


def test_fast_world_does_not_wait_for_slow_ones(monkeypatch):
    slow = [ScriptedInstance(2, seconds=800) for _ in range(3)]
    simulator = start_simulator(4, ScriptedProvider([ScriptedInstance(seconds=200), *slow]))
    while BUSY in simulator.read().status:
        pass
    step(simulator, [True] * 4)
    monkeypatch.setattr(failover, "wait", lambda *_: pytest.fail("waited"))
    assert step(simulator, [True] * 4).status.tolist() == [READY, BUSY, BUSY, BUSY]
    assert step(simulator, [True, False, False, False]).status[0] == READY
