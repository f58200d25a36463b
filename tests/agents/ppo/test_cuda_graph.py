from contextlib import nullcontext
from unittest.mock import Mock

import torch

from skysweep.agents.ppo.cuda_graph import CudaGraphRunner


def test_function_runs_eagerly_then_is_captured_once_for_each_key(monkeypatch):
    graph, function = Mock(), Mock(side_effect=["eager", "captured", "eager again"])
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graph)
    monkeypatch.setattr(torch.cuda, "graph", nullcontext)
    runner = CudaGraphRunner(["generator"])
    assert [runner.run(function, key) for key in "aaab"] == ["eager", "captured", "captured", "eager again"]
    assert graph.replay.call_count == 2
    graph.register_generator_state.assert_called_once_with("generator")
