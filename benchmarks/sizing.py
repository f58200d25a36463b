"""What one `sim serve` instance and the client that drives it cost, for sizing a cluster. Start-up is left out."""

import contextlib

import numpy as np
import psutil
from measuring import print_table

from skysweep.envs.layouts.layout import draw_layout
from skysweep.envs.scene.scenario import load_scenario
from skysweep.envs.simulator import Imager, Sensors
from skysweep.envs.simulators.airsim.config import AirSimConfig
from skysweep.envs.simulators.airsim.simulator import attach

STEPS = 1000
SENSORS = Sensors({"grey": Imager("grey", 84, 84), "true_boxes": Imager("boxes", 84, 84)})

if __name__ == "__main__":
    scenario = load_scenario("three-gaps")
    flying = np.ones((1, len(scenario.uav_names)), bool)
    with contextlib.closing(attach(AirSimConfig(command="serve"))(scenario, 1, SENSORS)) as simulator:
        simulator.reset(0, draw_layout(scenario, 0))
        simulator.read()

        def run_steps(step_count):
            for _ in range(step_count):
                simulator.command(np.zeros((*flying.shape, 3)), flying)
                simulator.read()

        run_steps(10)  # loads the compiled code
        client = psutil.Process()
        server = max(client.children(recursive=True), key=lambda child: child.memory_info().rss)
        before = {process: sum(process.cpu_times()[:2]) for process in (server, client)}
        run_steps(STEPS)
        spent = [(sum(process.cpu_times()[:2]) - start) / STEPS * 1000 for process, start in before.items()]
    print_table(["process", "CPU ms per team step"], [["sim serve", f"{spent[0]:.1f}"], ["client", f"{spent[1]:.1f}"]])
