"""AirSim's and Cosys-AirSim's own Python clients fly our server unchanged."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
CLIENTS = Path(__file__).parents[5] / ".tools" / "airsim-clients"
FLIGHT = """
import importlib, io, json, sys
import numpy as np
from PIL import Image

airsim = importlib.import_module(sys.argv[1])
client = airsim.MultirotorClient("127.0.0.1", int(sys.argv[2]), timeout_value=100)
seen = {}

def note(name):
    state = client.getMultirotorState()
    seen[name] = [*map(float, state.kinematics_estimated.position.to_numpy_array()), state.landed_state]

client.confirmConnection()
client.reset()
client.enableApiControl(True)
client.armDisarm(True)
client.takeoffAsync().join()
note("up")
client.moveToPositionAsync(10, -4, -6, 3).join()
client.hoverAsync().join()
note("there")
client.rotateToYawAsync(90).join()
client.moveByVelocityBodyFrameAsync(2, 0, 0, 5).join()
note("east")
client.moveOnPathAsync([airsim.Vector3r(5, 0, -5), airsim.Vector3r(0, 0, -5)], 3).join()
client.rotateToYawAsync(0, margin=1).join()
client.moveToZAsync(-5, 1).join()
client.simPause(True)
ahead = client.simGetVehiclePose().position + airsim.Vector3r(10, 0, 0)
seen["spawned"] = client.simSpawnObject("Box", "Cube", airsim.Pose(ahead), airsim.Vector3r(4, 4, 4))
raw, png, depth = client.simGetImages([
    airsim.ImageRequest("0", airsim.ImageType.Scene, False, False),
    airsim.ImageRequest("0", airsim.ImageType.Scene),
    airsim.ImageRequest("0", airsim.ImageType.DepthPlanar, True),
])
frame = np.frombuffer(raw.image_data_uint8, np.uint8).reshape(raw.height, raw.width, 3)
seen["size"], seen["raw_sky"] = frame.shape, frame[0, 0].tolist()
seen["png_sky"] = Image.open(io.BytesIO(png.image_data_uint8)).getpixel((0, 0))
seen["depth"] = float(airsim.get_pfm_array(depth)[72, 128])
client.simAddDetectionFilterMeshName("0", airsim.ImageType.Scene, "Bo*")
seen["detected"] = [item.name for item in client.simGetDetections("0", airsim.ImageType.Scene)]
seen["lidar"] = len(client.getLidarData().point_cloud)
seen["altitude"] = client.getBarometerData().altitude, client.getGpsData().gnss.geo_point.altitude
seen["gravity"] = client.getImuData().linear_acceleration.z_val
client.simPause(False)
client.landAsync().join()
note("down")
print(json.dumps(seen))
"""


@pytest.mark.parametrize(("package", "dialect"), [("airsim", "airsim"), ("cosysairsim", "cosys")])
def test_official_client_flies_the_server(serve, package, dialect):
    if not (CLIENTS / package).is_dir():
        pytest.skip(f"needs the {package} client, which .ci/tools installs")
    lidar = {"SensorType": 6, "Enabled": True, "NumberOfChannels": 2}
    settings = {"SimMode": "Multirotor", "ClockSpeed": 20, "DefaultSensors": {"lidar": lidar}}
    server = serve(settings, "--dialect", dialect)
    command = [sys.executable, "-c", FLIGHT, package, str(server.port)]
    flown = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(CLIENTS)}, capture_output=True, text=True)
    assert flown.returncode == 0, flown.stderr
    assert "upgrade" not in flown.stdout
    seen = json.loads(flown.stdout.splitlines()[-1])
    assert seen["up"] == pytest.approx([0, 0, -1.8, 1], abs=0.5)
    assert seen["there"] == pytest.approx([10, -4, -6, 1], abs=1.5)
    assert seen["east"][0] == pytest.approx(10, abs=2.5) and seen["east"][1] > 2
    assert seen["down"][2] == pytest.approx(0, abs=0.05)
    assert seen["size"] == [144, 256, 3]
    assert seen["png_sky"][2] > seen["png_sky"][0]
    assert seen["raw_sky"] == (seen["png_sky"][::-1] if dialect == "airsim" else seen["png_sky"])
    assert seen["depth"] == pytest.approx(7.54, abs=0.3)
    assert seen["detected"] == [seen["spawned"]]
    assert seen["lidar"] > 300
    assert seen["altitude"] == pytest.approx([127, 127], abs=1)
    assert seen["gravity"] == pytest.approx(-9.8, abs=2)
