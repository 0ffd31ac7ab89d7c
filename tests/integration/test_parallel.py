"""The parallel map keeps its order, bounds its read-ahead and reports a crashed process."""

import os
from contextlib import closing
from itertools import count, islice
from operator import neg

import pytest

from oddsift.errors import SetupError
from oddsift.utils.parallel import map_in_processes


def test_results_are_in_order_and_at_most_max_pending_items_are_consumed_ahead():
    items = count()
    with closing(map_in_processes(neg, items, process_count=2, max_pending=3)) as results:
        assert list(islice(results, 10)) == [(item, -item) for item in range(10)]
    assert next(items) == 12


def test_crashed_process_raises_setup_error_that_names_the_item():
    with pytest.raises(SetupError, match="crashed or was killed, at or soon after 7"):
        list(map_in_processes(os._exit, [7], process_count=1, max_pending=3))
