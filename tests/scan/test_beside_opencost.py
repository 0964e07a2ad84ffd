"""The table in docs/opencost.md is what both methods find in one real Prometheus."""

from bench import opencost, scraped
from gpuhour.model.times import HOUR, Span
from tests.builders import run
from tests.lab.programs import REPO
from tests.scan.support import TODAY


def test_the_answers_on_shared_mig_and_idle_cards(cluster, tmp_path):
    span, data = Span(TODAY - 24 * HOUR, TODAY - 2 * HOUR), tmp_path / "workspace"
    scraped.write(tmp_path / "data", len(scraped.CASES), span)
    opencost.add_nodes(cluster, len(scraped.CASES))
    opencost.priced_workspace(data)
    with opencost.serving(tmp_path) as url:
        done = run(*opencost.scan_arguments(cluster, url, data, span))
        assert done.returncode == 0, done.stderr
        table = opencost.answers(url, data, Span(span.start, span.end - HOUR))
    assert table in (REPO / "docs" / "opencost.md").read_text()
