"""One `simple_flight` vehicle, with each stage of its controller callable alone.

AirSim's API can command each axis at a different level, which a ControlMode cannot express. Each stage covers one
substep of at most MAX_SUBSTEP_S. `state` may have further columns after STATE_COLUMNS.
"""

import functools

from ...core.arrays import FloatArray
from ...core.jit import kernel
from ..config.scene_config import WindConfig
from ..config.vehicle_config import load_vehicle
from ..geometry.vectors import add_scaled
from . import columns as col
from . import controller
from .parameters import pack_parameters
from .rigid_body import advance_rotor, compute_motor_response, integrate_body, load_body, store_body
from .rotation import Vector, clip

ROTOR_COUNT = 4
STATE_COLUMNS = col.MOTORS + ROTOR_COUNT
MAX_SUBSTEP_S = 0.0125


@functools.cache
def get_airsim_parameters() -> FloatArray:
    """Return the parameter row of the `airsim` preset. Do not write to it."""
    return pack_parameters(load_vehicle("airsim"), WindConfig(), ROTOR_COUNT)


@kernel
def run_velocity_stage(state: FloatArray, parameters: FloatArray, velocity: Vector, step_s: float) -> Vector:
    """Return the roll, pitch and throttle that lead to `velocity`, which is north, east and up."""
    body = load_body(state, parameters, (0.0, 0.0, 0.0))
    error = add_scaled((velocity[0], velocity[1], -velocity[2]), body[1], -1.0)
    return controller.track_velocity_simple_flight(state, parameters, body[3], error, step_s)


@kernel
def run_attitude_stage(state: FloatArray, parameters: FloatArray, roll: float, pitch: float) -> tuple[float, float]:
    """Return the roll and pitch rates that lead to `roll` and `pitch`."""
    return controller.track_tilt_simple_flight(
        parameters, load_body(state, parameters, (0.0, 0.0, 0.0))[3], roll, pitch
    )


@kernel
def run_rate_stage(
    state: FloatArray, parameters: FloatArray, rates: Vector, throttle: float, wind: Vector, step_s: float
) -> None:
    """Advance `state` under commanded body `rates` and a `throttle` in 0..1. `wind` is north, east and up."""
    wind = wind[0], wind[1], -wind[2]
    body, gains = load_body(state, parameters, wind), controller.discretise_rate_gains(parameters, step_s)
    acceleration = controller.track_rates(parameters, body[4], rates, gains)
    response = compute_motor_response(parameters, step_s)
    wrench = controller.mix_and_advance_rotors(state, parameters, throttle, acceleration, response)
    store_body(state, parameters, integrate_body(parameters, body, wrench, wind, step_s), wrench[0])


@kernel
def run_motor_stage(
    state: FloatArray, parameters: FloatArray, commands: FloatArray, wind: Vector, step_s: float
) -> None:
    """Advance `state` under motor `commands` in 0..1: front right, rear left, front left and rear right."""
    wind, wrench = (wind[0], wind[1], -wind[2]), (0.0, 0.0, 0.0, 0.0)
    response = compute_motor_response(parameters, step_s)
    for rotor in range(ROTOR_COUNT):
        wrench = advance_rotor(state, parameters, rotor, clip(commands[rotor], 0.0, 1.0), response, wrench)
    body = integrate_body(parameters, load_body(state, parameters, wind), wrench, wind, step_s)
    store_body(state, parameters, body, wrench[0])
