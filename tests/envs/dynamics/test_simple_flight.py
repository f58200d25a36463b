import numpy as np
import pytest

from skysweep.envs.config.vehicle_config import load_vehicle
from skysweep.envs.dynamics.fleet import Fleet
from skysweep.envs.layouts.layout import Layout

# Position, velocity and attitude, as version 0.2 computes them.
HOLDING = (-1.508735, 6.743383, 12.505046, -0.348151, 0.898757, -0.515043, -0.098307, 0.275293, 2.0)
TURNING = (-2.08033, 6.025693, 6.091104, -0.604482, 0.941156, -1.234418, 0.022753, 0.267569, 2.392988)


@pytest.mark.parametrize(("turns", "expected"), [(False, HOLDING), (True, TURNING)])
def test_flight_equals_that_of_the_release_that_stored_runs_came_from(turns, expected):
    fleet, rng = Fleet(1, 1, 0.25, [load_vehicle("airsim-fit")]), np.random.default_rng(0)
    start, heading = np.array([[1, 2, 6.0]]), np.array([2.0])
    fleet.reset(0, Layout(start, np.zeros((0, 11)), np.zeros(3), flight_scale=(1.1, 0.9, 1.05), headings=heading))
    for command in rng.uniform(-4, 4, (40, 1, 1, 4)):
        fleet.fly(command[..., :3], np.ones((1, 1), bool), 20 * command[..., 3] if turns else None)
    assert fleet.state[0, 0, :9] == pytest.approx(expected, abs=1e-5)
