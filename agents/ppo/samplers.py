"""Where a trial's environments run: in its own process, or shared among Ray actors."""

import contextlib
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ray

from ...core.arrays import to_numpy
from ...core.user_code.snapshot import attach_code
from ..config.ppo import FfPpoConfig
from ..trial import Surroundings
from .sampler import Fragment, Sampler, SampleRequest

Pending = Callable[[], list[Fragment]]
"""Waits for a round of sampling, and gives it."""

_RETRIES = 5  # of one round, each in a new process
_CLOSE_TIMEOUT_S = 30


class SamplingThread:
    """Runs `samplers` during the update if `overlaps` is set, and otherwise when their result is awaited."""

    def __init__(self, samplers: list[Sampler], overlaps: bool) -> None:
        self._samplers, self._executor = samplers, ThreadPoolExecutor(1, "sampler") if overlaps else None

    def start(self, sample: Pending) -> Pending:
        return self._executor.submit(sample).result if self._executor else sample

    def close(self) -> None:
        for sampler in self._samplers:
            sampler.interrupt()
        if self._executor:
            self._executor.shutdown()
        for sampler in self._samplers:
            sampler.close()


class LocalSampler:
    def __init__(self, config: FfPpoConfig, surroundings: Surroundings) -> None:
        self._sampler = Sampler(config, surroundings, 0, config.worlds, config.cpus_to_sample)
        self._thread = SamplingThread([self._sampler], config.overlaps)

    def start(self, request: SampleRequest) -> Pending:
        return self._thread.start(lambda: [self._sampler.sample(request)])

    def close(self) -> None:
        self._thread.close()


class RaySamplers:
    def __init__(self, config: FfPpoConfig, surroundings: Surroundings) -> None:
        self._env_counts = [len(part) for part in np.array_split(range(config.worlds), config.runners)]
        actor = ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=_RETRIES)(Sampler)
        sent = Surroundings(surroundings.workdir, surroundings.simulators, surroundings.inputs)
        self._actors: list[Any] = [
            actor.remote(attach_code(config), sent, index, n, 1) for index, n in enumerate(self._env_counts)
        ]

    def start(self, request: SampleRequest) -> Pending:
        request = replace(request, weights={name: to_numpy(weights) for name, weights in request.weights.items()})
        shares = [math.ceil(request.env_steps * count / sum(self._env_counts)) for count in self._env_counts]
        calls = [
            actor.sample.remote(replace(request, env_steps=share))
            for actor, share in zip(self._actors, shares, strict=True)
        ]
        return partial(ray.get, calls)

    def close(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError):
            ray.get([actor.close.remote() for actor in self._actors], timeout=_CLOSE_TIMEOUT_S)
        for actor in self._actors:
            ray.kill(actor)
