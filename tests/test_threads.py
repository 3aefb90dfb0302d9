import threading

import pytest

from scbinn._base.threads import in_threads, n_threads, run, using_threads


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("n_items", [0, 1, 20])
def test_results_come_in_order_and_items_are_drawn_few_at_a_time(count, n_items):
    drawn = []

    def items():
        for item in range(n_items):
            drawn.append(threading.current_thread())
            yield item

    with using_threads(count):
        found = [(square, len(drawn)) for square in in_threads(lambda item: item**2, items())]
    assert [square for square, _ in found] == [item**2 for item in range(n_items)]
    assert all(n_drawn <= place + count + 1 for place, (_, n_drawn) in enumerate(found))
    assert set(drawn) <= {threading.current_thread()}


def test_work_within_a_worker_stays_on_its_thread():
    def nested(_):
        return n_threads(), run(lambda *bounds: bounds, 10, 10**9), list(in_threads(abs, [-1, -2]))

    with using_threads(3):
        assert list(in_threads(nested, range(9))) == [(1, [(0, 10)], [1, 2])] * 9


def test_the_first_error_is_the_one_raised():
    with using_threads(3), pytest.raises(ValueError, match="'a'"):
        list(in_threads(int, ["1", "a", "b"]))
