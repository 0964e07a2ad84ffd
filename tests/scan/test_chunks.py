"""How a span of history is cut for Prometheus."""

from itertools import pairwise

import pytest

from gpuhour.model.times import DAY, HOUR, Span
from gpuhour.sources.prometheus.history import chunks


@pytest.mark.parametrize(("nodes", "hours"), [(0, 24), (125, 24), (126, 12), (500, 6), (1000, 3), (5000, 2)])
def test_chunks_cover_the_span_newest_first_and_never_cross_midnight(nodes, hours):
    span = Span(DAY + 900, 4 * DAY + 600)
    found = chunks([span], nodes)
    assert max(one.seconds for one in found) == hours * HOUR
    assert (found[-1].start, found[0].end) == span
    assert all(newer.start == older.end for newer, older in pairwise(found))
    assert all(one.start // DAY == (one.end - 1) // DAY for one in found)
