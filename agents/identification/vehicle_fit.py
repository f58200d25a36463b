"""Fitting a vehicle to flight logs: the airframe first, then the controller from its innermost stage outwards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import SkysweepError
from ...envs.config.control_mode import ControlMode
from ...envs.config.vehicle_config import VehicleConfig, load_vehicle
from .airframe import PartialFit, fit_airframe
from .estimation import ChannelComparison, Values
from .flight_log import Recording, resample_log
from .readers import read_log
from .response import fit_response

HELD_OUT_FRACTION = 0.25
_MAX_PHYSICS_STEP_S = 0.01  # at 0.025, the integrator's own error biases the fitted gains by up to 15%
_MASS_PROPORTIONAL_KEYS = "mass_kg", "max_thrust_n", "min_thrust_n"
_MASS_PROPORTIONAL_TRIPLES = "inertia_kgm2", "linear_drag", "quadratic_drag"


@dataclass(frozen=True)
class VehicleFit:
    vehicle: VehicleConfig
    base_name: str
    standard_errors: Values  # by dotted key, for the parameters that the logs identify
    sources: dict[str, str]  # by key, for values that were given and not fitted
    comparisons: list[ChannelComparison]


def fit_vehicle(
    log_paths: Sequence[Path],
    held_out_paths: Sequence[Path] = (),
    base: VehicleConfig | None = None,
    mass_kg: float | None = None,
    on_stage: Callable[[], None] = lambda: None,
) -> VehicleFit:
    """Fit to `log_paths`, and score on `held_out_paths` or else on the last quarter of each log.

    `base` supplies the rotors and whatever the logs cannot identify. It is first scaled to `mass_kg`.
    """
    recordings = [
        resample_log(read_log(path)).hold_out(0 if held_out_paths else HELD_OUT_FRACTION) for path in log_paths
    ]
    recordings += [resample_log(read_log(path)).hold_out(1) for path in held_out_paths]
    first_log, sources = recordings[0].log, {}
    rotors = base.rotors if base else first_log.rotors
    vehicle = base = base or load_vehicle(first_log.preset)
    if not base.has_rigid_body:
        raise SkysweepError(f"--base {base.name}: has no parameters to fit; expected a rigid body, such as airsim")
    vehicle = vehicle.changed({"physics_step_s": min(base.physics_step_s, _MAX_PHYSICS_STEP_S)})
    if mass_kg:
        vehicle, sources["mass_kg"] = _scale_mass(vehicle, mass_kg / base.mass_kg), "given"

    fits: list[PartialFit] = []
    if driven := _select_recordings_with_motors(recordings, len(rotors or ())):
        fits.append(fit_airframe(driven, vehicle, rotors))
        vehicle = _clip_gains(vehicle.changed(fits[0].changes, f"the fit to {first_log.name}"))
        if rotors is not base.rotors:
            sources["rotors"] = "from the log's parameters" if rotors else f"order inferred, size from {base.name}"
    on_stage()
    for mode in (ControlMode.BODY_RATE, ControlMode.ATTITUDE, ControlMode.VELOCITY):
        if fit := fit_response(recordings, vehicle, mode, {key for one in fits for key in one.standard_errors}):
            fits.append(fit)
            vehicle = vehicle.changed(fit.changes)
        on_stage()
    if not fits:
        raise SkysweepError(f"{first_log.name}: has too little flight under its setpoints; expected at least 10 s")
    standard_errors = {key: error for fit in fits for key, error in fit.standard_errors.items()}
    return VehicleFit(vehicle, base.name, standard_errors, sources, [one for fit in fits for one in fit.comparisons])


def _select_recordings_with_motors(recordings: Sequence[Recording], rotor_count: int) -> list[Recording]:
    selected = []
    for recording in recordings:
        if recording.motors is None:
            continue
        rotor_count = rotor_count or recording.motors.shape[1]
        if recording.motors.shape[1] != rotor_count or rotor_count < 4:
            raise SkysweepError(
                f"{recording.log.name}: has {recording.motors.shape[1]} motors; expected {max(rotor_count, 4)}, as in "
                "the base vehicle and the other logs"
            )
        selected.append(recording)
    return selected if any(recording.is_fitted.any() for recording in selected) else []


def _scale_mass(vehicle: VehicleConfig, factor: float) -> VehicleConfig:
    """Return a vehicle with `factor` times the mass and the same accelerations."""
    changes = {key: factor * getattr(vehicle, key) for key in _MASS_PROPORTIONAL_KEYS}
    changes |= {key: [factor * value for value in getattr(vehicle, key)] for key in _MASS_PROPORTIONAL_TRIPLES}
    return vehicle.changed(changes)


def _clip_gains(vehicle: VehicleConfig) -> VehicleConfig:
    """Lower the base's gains where they would oscillate with the fitted motor lag."""
    controller, bandwidth = vehicle.controller, 1 / vehicle.motor_lag_s
    return vehicle.changed(
        {
            "controller.rate_gain": [min(gain, 1.2 * bandwidth) for gain in controller.rate_gain],
            "controller.attitude_gain": min(controller.attitude_gain, 0.4 * bandwidth),
        }
    )
