"""The simulation of a step on many cores, against schedules worked out by hand."""

import pytest

from benchmarks.scaling import Costs, simulate

FREE = Costs(step=0, claim=0)


@pytest.mark.parametrize(
    ("tasks", "threads", "seconds"),
    [([], 4, 0), ([5], 4, 5), ([1] * 8, 4, 2), ([1] * 9, 4, 3), ([1, 1, 1, 3, 1, 1], 2, 4), ([4, 1, 1, 1, 1, 1], 2, 5)],
)
def test_tasks_are_dealt_and_stolen(tasks, threads, seconds):
    assert simulate(tasks, threads, FREE) == seconds


def test_only_a_shared_step_has_a_cost_which_grows_with_its_threads():
    costs = Costs(step=10, claim=1)
    assert [simulate([100] * tasks, 16, costs) for tasks in (1, 2, 16)] == [100, 111, 141]


def test_cold_starts():
    assert [simulate([3, 1, 1, 1, 1, 1], 2, FREE, all_start_cold) for all_start_cold in (False, True)] == [4, 5]
