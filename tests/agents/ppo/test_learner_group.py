import json
import os
import signal
import tempfile
from contextlib import closing

import pytest
import ray
import torch
from ray.cluster_utils import Cluster

from skysweep.agents.policies.team import Team
from skysweep.agents.ppo.buffer import join_rollouts
from skysweep.agents.ppo.device_checks import check_memory
from skysweep.agents.ppo.learner import BATCH_STEPS, ENV_STEPS, PpoLearner, make_batch
from skysweep.agents.ppo.learner_group import RemoteLearners
from skysweep.agents.ppo.sampler import SampleRequest
from skysweep.agents.trial import Surroundings
from skysweep.cluster.config import load_config
from skysweep.cluster.ray.environment import set_environment
from skysweep.cluster.ray.internals import patch_private_start
from skysweep.cluster.ray.session import make_loopback_environment
from skysweep.core.errors import SkysweepError

CHANGES = ["scenario.mission.uavs=2", "compute.worlds=8", "ppo.batch=256", "compute.threads=1", "compute.overlap=false"]


@pytest.fixture
def two_nodes(tmp_path_factory):
    """Unless Ray is kept on loopback, it connects to this machine's network address, where the head does not listen."""
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1"}
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as ray_directory,  # short, for sockets
        set_environment(make_loopback_environment(tmp_path_factory.mktemp("home")) | {"RAY_TMPDIR": ray_directory}),
        patch_private_start(),
    ):
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        cluster.add_node(**node)
        ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
        yield
        ray.shutdown()
        cluster.shutdown()


@pytest.mark.slow
def test_two_learners_give_one_learners_update_and_a_lost_one_raises(two_nodes, tmp_path):
    single = load_config("forest", CHANGES).trial
    config, timesteps = single.changed({"compute.learners": 2}), {ENV_STEPS: 0, BATCH_STEPS: 256}
    with closing(config.trainer(Surroundings(tmp_path))) as trainer:
        learners: RemoteLearners = trainer._samplers

        def call_learners(function):
            return [result.get() for result in learners.group.foreach_learner(function)]

        assert len(set(call_learners(lambda _: ray.get_runtime_context().get_node_id()))) == 2
        expected, actual = PpoLearner(Team(single)), PpoLearner(Team(config))
        learners.start(SampleRequest({"team": actual.stacks["team"].weights}, 256, 0, 0))()
        rollouts = call_learners(lambda learner: learner._rollouts["team"])
        assert not torch.equal(rollouts[0]["rewards"], rollouts[1]["rewards"])
        learners.update(actual, timesteps)
        expected.update(make_batch({"team": join_rollouts(rollouts)}, 256), timesteps=timesteps)
        torch.testing.assert_close(actual.stacks["team"].weights, expected.stacks["team"].weights, atol=1e-5, rtol=0)

        steps = trainer.step().steps
        trainer.save(tmp_path)
        os.kill(call_learners(lambda _: os.getpid())[1], signal.SIGKILL)
        with pytest.raises(ray.exceptions.RayError):
            trainer.step()
    with closing(single.trainer(Surroundings(tmp_path))) as resumed:
        resumed.load(tmp_path)
        assert resumed._steps == steps and resumed.step().steps


@pytest.mark.slow
def test_command_trains_with_two_learners_and_then_evaluates(skysweep):
    short = "stop.env_steps=512", "evaluation.episodes=2", "evaluation.pictures=false"
    result = skysweep("train", "forest", *CHANGES, "compute.learners=2", *short, "--json")
    assert result.returncode == 0 and "ActorDiedError" not in result.stderr, result.stderr
    assert json.loads(result.stdout)["evaluation"]["episodes"] == 2


def test_trial_that_exceeds_its_gpu_fraction_is_refused_with_a_size_that_fits():
    config = load_config("quick", ["compute.gpus=0.25", "compute.worlds=16384"]).trial
    with pytest.raises(SkysweepError, match=r"set compute\.worlds=\d+ ppo\.batch=\d+") as error:
        check_memory(config, 16 << 30)
    fitting = load_config("quick", ["compute.gpus=0.25", *str(error.value).split()[-2:]]).trial
    check_memory(fitting, 16 << 30)
    assert fitting.worlds > 100
