import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysweep.core.arrays import NUMPY
from skysweep.envs.task.episode_statistics import ENDED, REACHED, SUCCESS, EpisodeCounter, EpisodeMeans


def simulate_estimates(success_length, failure_length, steps_per_update, env_count=2000):
    """Half of all episodes succeed. Every environment starts at once, and each kind has its own length."""
    rng, counter, means = np.random.default_rng(0), EpisodeCounter(60, env_count, NUMPY), EpisodeMeans()
    ages, succeeds = np.zeros(env_count, int), rng.random(env_count) < 0.5
    for step in range(1, 200):
        ages += 1
        done = ages == np.where(succeeds, success_length, failure_length)
        counter.count(REACHED, ages, np.ones(env_count, bool))
        counter.count(ENDED, ages, done)
        counter.count(SUCCESS, ages, done, succeeds[:, None])
        ages[done], succeeds[done] = 0, rng.random(done.sum()) < 0.5
        if step % steps_per_update == 0:
            means.add(counter.pop_sums())
            yield step, means.compute_means()


@given(st.integers(1, 60), st.integers(1, 60), st.sampled_from([8, 32]))
def test_success_rate_depends_on_neither_length_nor_phase(success_length, failure_length, steps_per_update):
    estimates = list(simulate_estimates(success_length, failure_length, steps_per_update))
    assert all((means is None) == (step < max(success_length, failure_length)) for step, means in estimates)
    for _, means in filter(lambda item: item[1], estimates):
        assert means[SUCCESS][0] == pytest.approx(0.5, abs=0.16)
        assert means[ENDED][0] == pytest.approx((success_length + failure_length) / 2, abs=10)
