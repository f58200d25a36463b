"""Runs a planner benchmark: in this process while that is quicker than starting Ray, and then on Ray actors."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from types import SimpleNamespace
from typing import Any

from ...agents.planner.evaluation.benchmark import PlannerBenchmark
from ...agents.planner.maps.benchmark_maps import SCENARIO
from ...agents.planner.routes import RouteResult
from ...core.errors import SkysweepError
from ...envs.simulator import SimulatorFactory
from .session import count_local_cpus, get_cluster_address, ray_session

_SAMPLE_S = 2.0  # of local execution, from which the remaining time is estimated
_RAY_THRESHOLD_S = 15.0


def run_benchmark(benchmark: PlannerBenchmark, workers: int | None = None) -> Iterator[RouteResult]:
    """Yield each route's result in order. `workers` does not affect the results; by default the workload sets it."""
    if benchmark.airsim:
        workers = workers or benchmark.airsim.worlds
    count, done, start_time = len(benchmark), 0, 0.0
    if workers in (None, 1):
        with closing(benchmark.run(range(count))) as results:
            for done, result in enumerate(results, 1):
                yield result
                start_time = start_time or time.monotonic()  # after the first route, which loads the kernels
                elapsed_s = time.monotonic() - start_time
                is_long = elapsed_s >= _SAMPLE_S and elapsed_s * (count - done) >= _RAY_THRESHOLD_S * (done - 1)
                if workers is None and is_long and (get_cluster_address() or count_local_cpus() > 1):
                    break
    if done < count:
        yield from _run_on_ray(benchmark, range(done, count), workers)


class _BenchmarkWorker:
    """An actor, which `ray.kill` stops. `ray.cancel` aborts the driver if a streaming task is just finishing."""

    def run_routes(
        self, benchmark: PlannerBenchmark, indices: range, simulators: SimulatorFactory | None
    ) -> Iterator[RouteResult]:
        yield from benchmark.run(indices, simulators)


def _run_on_ray(benchmark: PlannerBenchmark, indices: range, workers: int | None) -> Iterator[RouteResult]:
    """Give each of `workers` actors every `workers`-th index, and read the streams in turn."""
    with ray_session(), ExitStack() as stack:
        import ray

        from .simulators import open_simulator_pool

        cpus, airsim, simulators = max(1, int(ray.available_resources().get("CPU", 1))), benchmark.airsim, None
        workers = min(workers or cpus, len(indices), len(indices) if airsim else cpus)
        if airsim:
            client: Any = SimpleNamespace(
                airsim=airsim.changed({"instances": 1}), scenario=SCENARIO, simulator="airsim"
            )
            simulators = stack.enter_context(open_simulator_pool([client], workers))
        # An AirSim worker mostly waits, and the instances may have reserved every CPU.
        options: dict[str, Any] = {"num_cpus": 0 if airsim else 1, "max_restarts": 3, "max_task_retries": 3}
        worker_class: Any = ray.remote(**options)(_BenchmarkWorker)
        shared, streams = ray.put(benchmark), []
        for first in range(workers):
            stack.callback(ray.kill, worker := worker_class.remote())
            streams.append(worker.run_routes.remote(shared, indices[first::workers], simulators))
        try:
            for position in range(len(indices)):
                yield ray.get(next(streams[position % workers]))
            ray.get([stream.completed() for stream in streams])
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), SkysweepError):
                raise cause from None
            last_line = str(error).strip().splitlines()[-1]
            raise SkysweepError(f"a Ray worker failed ({last_line}); --workers 1 runs without Ray") from None
