import asyncio

from hypothesis import given
from hypothesis import strategies as st

from skysweep.cluster.ray.simulators.request_batching import RequestQueue


@given(st.permutations(range(1, 7)))
def test_requests_run_in_order_for_any_arrival_order(arrivals):
    queue = RequestQueue()
    opened = [request for number in arrivals for request in queue.iter_in_order(number, [2 * number, 2 * number + 1])]
    assert opened == list(range(2, 14))


def test_latest_call_returns_all_results_when_first_is_due():
    async def run_calls():
        queue, calls = RequestQueue(), []
        for number in (1, 2):
            list(queue.iter_in_order(number, []))
            calls.append(asyncio.create_task(queue.collect_results(number)))
            await asyncio.sleep(0)
            queue.put_result(number, None, delay_s=1000)
        assert await calls[0] == {} and not calls[1].done()
        queue.put_result(3, None, delay_s=0.01)
        return await calls[1]

    assert list(asyncio.run(run_calls())) == [1, 2, 3]
