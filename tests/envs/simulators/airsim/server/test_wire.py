"""Our client and our server against captures of AirSim's own server."""

import json
import socket
import threading

import msgpack
import numpy as np
import pytest

from skysweep.envs.simulators.airsim.client.api import AirSimClient
from skysweep.envs.simulators.airsim.protocol.messages import AIRSIM, ARGUMENTS
from skysweep.envs.simulators.airsim.protocol.poses import make_pose, make_vector, to_array

pytestmark = pytest.mark.slow
PENDING = (27, 28)  # moves that were answered only after a later call


@pytest.fixture(scope="module")
def captures(shared):
    calls = json.loads((shared / "airsim" / "wire.json").read_text())["calls"]
    return {call["request"][1]: call for call in sorted(calls, key=lambda call: call["request"][1])}


def describe_packet(packet):
    """Keys in their order, and the msgpack type of each value, floats' widths included."""
    unpacker = msgpack.Unpacker()
    unpacker.feed(packet)

    def describe_value():
        marker = packet[unpacker.tell()]
        if 0x80 <= marker <= 0x8F:
            return [(unpacker.unpack(), describe_value()) for _ in range(unpacker.read_map_header())]
        if 0x90 <= marker <= 0x9F or marker == 0xDC:
            return [describe_value() for _ in range(unpacker.read_array_header())]
        value = unpacker.unpack()
        return {0xCA: "float32", 0xCB: "float64"}.get(marker, type(value).__name__)

    return describe_value()


@pytest.fixture(scope="module")
def replies(captures, serve):
    """Our server's answers, as bytes, to the captured requests."""
    server = serve(captures[4]["reply"][3])
    found, received, unpacker = {}, bytearray(), msgpack.Unpacker()
    with AirSimClient(server.address) as client, socket.create_connection(("127.0.0.1", server.port), 60) as wire:
        start = 0
        for number, call in captures.items():
            if number == 42:  # the recording's level had a target
                client.call(
                    "simSpawnObject", "Target_1", "Cube", make_pose((12, 0, -3)), make_vector((2, 2, 2)), False, False
                )
            wire.sendall(bytes.fromhex(call["request_hex"]))
            while number not in found and number not in PENDING:
                received += (data := wire.recv(1 << 16))
                unpacker.feed(data)
                for reply in unpacker:
                    found[reply[1]], start = bytes(received[start : unpacker.tell()]), unpacker.tell()
    return found


def test_replies_have_airsims_keys_order_and_types(captures, replies):
    for number, call in captures.items():
        assert describe_packet(replies[number]) == describe_packet(bytes.fromhex(call["reply_hex"])), call["label"]


def test_plain_results_and_error_texts_are_the_same_bytes(captures, replies):
    plain = {n: call for n, call in captures.items() if not isinstance(call["reply"][3], dict | list) and n != 4}
    assert len(plain) > 35
    for number, call in plain.items():
        assert replies[number].hex() == call["reply_hex"], call["label"]


def test_reply_values_match_captures(captures, replies):
    ours = {number: msgpack.unpackb(packet)[3] for number, packet in replies.items()}
    theirs = {number: call["reply"][3] for number, call in captures.items()}
    for number in (21, 23, 32, 62):  # spawn offsets, a teleport, and a misspelt key's default
        assert ours[number]["position"] == theirs[number]["position"]
    assert to_array(ours[20]["position"]) == pytest.approx(to_array(theirs[20]["position"]), abs=1.5)
    assert ours[32]["linear_velocity"]["x_val"] > 0.2
    assert np.isnan(to_array(ours[24]["position"])).all()
    for number in (25, 26, 49):
        for key in ("has_collided", "object_name", "object_id"):
            assert ours[number][key] == theirs[number][key]
    assert ours[25]["time_stamp"] == ours[26]["time_stamp"] > 0
    for number in (11, 19):
        for key in ("collision", "landed_state", "rc_data"):
            assert ours[number][key] == theirs[number][key]
    assert ours[11]["gps_location"] == pytest.approx(theirs[11]["gps_location"])
    for number in (36, 37, 38, 39):
        for key in ("width", "height", "camera_name", "image_type", "pixels_as_float", "compress"):
            assert ours[number][0][key] == theirs[number][0][key]


@pytest.fixture
def recorded(captures):
    """A client on a server that answers each captured request, matched byte for byte, with its captured reply."""
    known = {msgpack.packb(call["request"][2:]): call["reply_hex"] for call in captures.values()}
    home = captures[11]["reply"][3]["gps_location"]
    known[msgpack.packb(["getHomeGeoPoint", [""]])] = msgpack.packb([1, 0, None, home]).hex()
    received_requests = []

    def serve_captures(listener):
        with listener.accept()[0] as wire:
            for _, number, *request in msgpack.Unpacker(wire.makefile("rb", 0)):
                received_requests.append(request)
                reply = known.get(msgpack.packb(request))
                outcome = msgpack.unpackb(bytes.fromhex(reply))[2:] if reply else ["not captured", None]
                wire.sendall(msgpack.packb([1, number, *outcome]))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_captures, args=[listener], daemon=True).start()
        with AirSimClient(f"127.0.0.1:{listener.getsockname()[1]}") as client:
            yield client, received_requests


def test_client_sends_each_captured_request_and_reads_its_reply(captures, recorded):
    client, received_requests = recorded
    assert client.dialect is AIRSIM
    for call in captures.values():
        _, _, method, arguments = call["request"]
        if call["reply"][2] is None:
            client.call(method, *arguments[: len(ARGUMENTS[method])])
            assert received_requests[-1] == [method, arguments]
    assert list(client.settings.vehicles) == ["Drone1", "Drone2", "Drone3"]


def test_clients_own_requests_have_the_captured_form(captures, recorded):
    client, received_requests = recorded
    client.take_control(["Drone1"])
    client.teleport({"Drone1": np.array([0, 0, -10], np.float32)})
    assert received_requests[-1] == captures[34]["request"][2:]
    client.move({"Drone1": np.array([2, 0, 1], np.float32)}, 1)[0].wait(60)
    assert describe_packet(msgpack.packb([0, 1, *received_requests[-1]])) == describe_packet(
        bytes.fromhex(captures[13]["request_hex"])
    )
    assert received_requests[-1][1] == [2, 0, -1, 1, 0, {"is_rate": False, "yaw_or_rate": 0}, "Drone1"]


def test_captured_pixels_are_blue_first_and_an_empty_frame_is_none(captures, recorded):
    client, _ = recorded
    tiny, empty = (client.call("simGetImages", *captures[number]["request"][3][:2])[0] for number in (36, 39))
    assert client.decode_pixels(tiny)[1, 3].tolist() == [200, 1, 3]
    assert client.decode_pixels(empty) is None
    assert client.decode_pixels(tiny | {"image_data_uint8": b"\0"}) is None
