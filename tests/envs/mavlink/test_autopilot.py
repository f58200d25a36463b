"""Decoding and encoding. The recording is ArduCopter 4.7.3's telemetry from boot until 3 s into a GUIDED flight."""

import itertools
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymavlink.dialects.v20 import common as mavlink

from skysweep.core.errors import SkysweepError
from skysweep.envs.config.control_mode import ControlMode
from skysweep.envs.mavlink.autopilot import Autopilot
from skysweep.envs.mavlink.setpoints import SetpointSender

RECORDING = Path(__file__).with_name("arducopter-4.7.3.mavlink").read_bytes()
TRUE_POSITION = 6.139, -2.058, 5.285  # of the rigid body, at the end of the recording
TRUE_MOTION = 2.885, -0.956, 0.972, -0.035, -0.012, 0.844, -0.022, -0.005, 0.359, -0.133, 0.351, -9.814


def encode_heartbeat(system_id, autopilot=mavlink.MAV_AUTOPILOT_PX4, vehicle_type=2, component=1):
    packets = []
    encoder = mavlink.MAVLink(SimpleNamespace(write=packets.append), system_id, component)
    encoder.heartbeat_send(vehicle_type, autopilot, 0, 0, 0)
    return packets[0]


@pytest.fixture
def send_setpoint():
    """Returns the decoded message that a setpoint gives, for the recorded ArduCopter and a hover thrust of 0.25."""
    packets = []
    (autopilot := Autopilot(packets.append)).receive(RECORDING)
    sender = SetpointSender(autopilot, 0.25)

    def send(*arguments):
        sender.send_setpoint(*arguments)
        return mavlink.MAVLink(None).decode(bytearray(packets[-1]))

    send.autopilot = autopilot
    return send


@given(st.integers(16, 300))
@settings(max_examples=3)
def test_recording_gives_true_state_at_any_chunk_size(chunk_size):
    autopilot, phases = Autopilot(lambda packet: None), []
    for start in range(0, len(RECORDING), chunk_size):
        autopilot.receive(RECORDING[start : start + chunk_size])
        if autopilot.is_connected and "EXTENDED_SYS_STATE" in autopilot.messages:
            phases.append((autopilot.is_armed, autopilot.is_airborne))
    assert [phase for phase, _ in itertools.groupby(phases)] == [(False, False), (True, False), (True, True)]
    assert autopilot.is_in_external_mode and not autopilot.is_px4
    np.testing.assert_allclose(autopilot.position, TRUE_POSITION, atol=0.3)
    np.testing.assert_allclose(autopilot.motion, TRUE_MOTION, atol=0.06)


def test_other_components_are_ignored_and_second_autopilot_needs_selection():
    autopilot = Autopilot(lambda packet: None)
    autopilot.receive(b"noise" + encode_heartbeat(255, 8, 6, component=190) + encode_heartbeat(3, component=154))
    assert not autopilot.is_connected
    with pytest.raises(SkysweepError, match="systems 3 and 4; select one with --vehicle"):
        autopilot.receive(encode_heartbeat(3) + encode_heartbeat(4))
    (selected := Autopilot(lambda packet: None, 4)).receive(encode_heartbeat(3, vehicle_type=1) + encode_heartbeat(4))
    assert selected.target == (4, 1)
    with pytest.raises(SkysweepError, match="MAV_TYPE 1; expected a multirotor"):
        Autopilot(lambda packet: None).receive(encode_heartbeat(1, vehicle_type=1))


def test_velocity_is_ned_with_either_yaw_or_yaw_rate(send_setpoint):
    turning = send_setpoint(ControlMode.VELOCITY, (1, 2, 3, 0.5), 1.0)
    assert (turning.vx, turning.vy, turning.vz, turning.yaw_rate, turning.type_mask) == (1, 2, -3, 0.5, 1479)
    holding = send_setpoint(ControlMode.VELOCITY, (1, 2, 3, math.nan), 1.0)
    assert (holding.yaw, holding.type_mask, holding.coordinate_frame) == (1, 2503, mavlink.MAV_FRAME_LOCAL_NED)


def test_body_rate_thrust_is_scaled_to_hover_and_cancels_angle_boost(send_setpoint):
    autopilot = send_setpoint.autopilot
    autopilot.messages["ATTITUDE"].roll, autopilot.messages["ATTITUDE"].pitch = math.pi / 3, 0
    message = send_setpoint(ControlMode.BODY_RATE, (1, -2, 0.5, 0.5))
    assert (message.type_mask, message.body_roll_rate, message.body_pitch_rate) == (128, 1, -2)
    assert message.thrust == pytest.approx(autopilot.parameters["MOT_THST_HOVER"])


def test_attitude_yaw_integrates_rate_over_autopilot_time(send_setpoint):
    attitude = send_setpoint.autopilot.messages["ATTITUDE"]
    for elapsed_ms, expected_lead in ((0, 0), (500, 0.25), (60_000, 0.8)):
        attitude.time_boot_ms += elapsed_ms
        w, _, _, z = send_setpoint(ControlMode.ATTITUDE, (0, 0, 0.5, 0.25)).q
        assert 2 * math.atan2(z, w) == pytest.approx(attitude.yaw + expected_lead, abs=1e-5)
