"""A mock of ArduCopter's and PX4's MAVLink interface, with ideal velocity tracking.

As a script, it takes SITL's arguments and speaks the JSON backend's protocol too, and tracks the vertical velocity.
"""

import argparse
import contextlib
import json
import socket
import struct
from types import SimpleNamespace

from pymavlink.dialects.v20 import common as mavlink

EXTERNAL_MODES = {"ardupilot": 4, "px4": 6 << 16}
PILOT_MODES = {"ardupilot": 5, "px4": 3 << 16}
PARAMETERS = {"MOT_THST_HOVER": 0.3, "GUID_OPTIONS": 8, "ATC_ANGLE_BOOST": 1, "MPC_THR_HOVER": 0.5}


class MockAutopilot:
    def __init__(self, firmware, port, system_id=7):
        self.firmware, self.mode, self.is_armed, self.is_airborne = firmware, PILOT_MODES[firmware], False, False
        self.time_s, self.position, self.velocity, self.attitude = 1.0, [0.0] * 3, [0.0] * 3, [0.0] * 3  # NED
        self.parameters, self.streams = dict(PARAMETERS), {}
        self.setpoints, self.commands = [], []  # as received, without the stream requests
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.connect(("127.0.0.1", port))
        self._socket.setblocking(False)
        self._encoder = mavlink.MAVLink(SimpleNamespace(write=self._send_packet), system_id, 1)

    def enter_external_mode(self, altitude_m=6.0):
        """Do what an operator does: arm, take off and select the external mode."""
        self.mode, self.is_armed, self.is_airborne = EXTERNAL_MODES[self.firmware], True, True
        self.position[2] = -altitude_m

    def step(self, duration_s):
        with contextlib.suppress(BlockingIOError, ConnectionRefusedError):
            while True:
                for message in self._encoder.parse_buffer(self._socket.recv(4096)) or ():
                    self._handle_message(message)
        self.time_s += duration_s
        self.position = [p + v * duration_s for p, v in zip(self.position, self.velocity, strict=True)]
        self.is_airborne |= self.position[2] < -0.3
        self._send_telemetry()

    def close(self):
        self._socket.close()

    def _send_packet(self, packet):
        with contextlib.suppress(ConnectionRefusedError):
            self._socket.send(packet)

    def _send_telemetry(self):
        """As on a real link, only requested streams are sent."""
        encoder, time_ms = self._encoder, round(self.time_s * 1000)
        autopilot = mavlink.MAV_AUTOPILOT_PX4 if self.firmware == "px4" else mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
        encoder.heartbeat_send(mavlink.MAV_TYPE_QUADROTOR, autopilot, 1 + 128 * self.is_armed, self.mode, 4)
        if mavlink.MAVLINK_MSG_ID_EXTENDED_SYS_STATE in self.streams:
            encoder.extended_sys_state_send(0, 1 + self.is_airborne)
        if mavlink.MAVLINK_MSG_ID_LOCAL_POSITION_NED in self.streams:
            encoder.local_position_ned_send(time_ms, *self.position, *self.velocity)
        if mavlink.MAVLINK_MSG_ID_ATTITUDE in self.streams:
            encoder.attitude_send(time_ms, *self.attitude, 0, 0, 0)

    def _handle_message(self, message):
        kind = message.get_type()
        if kind == "HEARTBEAT" or (message.target_system, message.target_component) != (self._encoder.srcSystem, 1):
            return
        if kind == "PARAM_REQUEST_READ":
            self._encoder.param_value_send(message.param_id.encode(), self.parameters[message.param_id], 9, 1, 0)
        elif kind == "COMMAND_LONG":
            self._handle_command(message)
        else:
            self.setpoints.append(message)
            can_move = self.is_armed and (self.is_airborne or self.firmware == "px4")
            if kind == "SET_POSITION_TARGET_LOCAL_NED" and self.mode == EXTERNAL_MODES[self.firmware] and can_move:
                self.velocity = [message.vx, message.vy, message.vz]

    def _handle_command(self, message):
        if message.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
            self.streams[int(message.param1)] = 1e6 / message.param2
            return
        self.commands.append(message.command)
        if message.command == mavlink.MAV_CMD_DO_SET_MODE and self.firmware == "ardupilot":
            self.mode = int(message.param2)
        elif message.command == mavlink.MAV_CMD_DO_SET_MODE and self.setpoints:  # Offboard needs a stream first
            self.mode = int(message.param2) << 16
        elif message.command == mavlink.MAV_CMD_COMPONENT_ARM_DISARM:
            self.is_armed = message.param1 == 1
        elif message.command == mavlink.MAV_CMD_NAV_TAKEOFF and self.is_armed and not self.is_airborne:
            self.position[2], self.is_airborne = self.position[2] - message.param7, True


def run_as_sitl():
    """Each frame's sensor packet, and the latest setpoint, are appended to frames.jsonl."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--sim-port-out", type=int)
    parser.add_argument("--serial0")
    arguments, _ = parser.parse_known_args()
    autopilot = MockAutopilot("ardupilot", int(arguments.serial0.rpartition(":")[2]))
    with socket.socket(type=socket.SOCK_DGRAM) as physics, open("frames.jsonl", "w", buffering=1) as log:
        physics.connect(("127.0.0.1", arguments.sim_port_out))
        pulse = 1000
        for frame in range(2**31):
            physics.send(struct.pack("<HHI16H", 18458, 800, frame, *[pulse] * 16))
            sensors = json.loads(physics.recv(4096))
            if autopilot.is_airborne:
                pulse = round(min(max(1550 + 500 * (sensors["velocity"][2] - autopilot.velocity[2]), 1000), 2000))
            if frame % 40 == 0:
                autopilot.step(0.05)
                setpoint = autopilot.setpoints[-1].to_dict() if autopilot.setpoints else None
                print(json.dumps(sensors | {"setpoint": setpoint}), file=log)


if __name__ == "__main__":
    run_as_sitl()
