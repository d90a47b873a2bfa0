"""The report, as Chromium shows it."""

import subprocess
from html.parser import HTMLParser

import onnx
import pytest

import cuelight as package
from builders import floats, parse_model
from programs import cuelight, failure
from recordings import record

MARKUP = """</td></title></svg><img src="x"><script>document.body.remove()</script>&amp;"""


class Page(HTMLParser):
    """The tags that the browser has made, and the text within each that has a class."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self._open = [], {}, None
        options = ["--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]
        options += ["--no-proxy-server", f"--user-data-dir={path.parent}/profile", "--dump-dom"]
        self.feed(subprocess.check_output(["chromium", *options, path.as_uri()], text=True, timeout=300))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag in ("table", "pre", "p"):
            self._open = self.texts.setdefault(dict(attrs).get("class"), [])

    def handle_data(self, data):
        if self._open is not None:
            self._open.append(data.strip())


@pytest.fixture
def trace(tmp_path):
    graph = "(float[2] x) => (float[2] y) { [shift] a = Sub(x, one) b = Log(a) [squash] y = Tanh(b) }"
    model = parse_model(graph, {"one": floats(1)})
    model.graph.node[1].name = MARKUP
    onnx.save(model, tmp_path / "<b>m.onnx")
    return record(tmp_path / "<b>m.onnx", [{"x": floats(3, 5)}] * 500 + [{"x": floats(0, 2)}])


def test_the_page_shows_the_runs_the_nodes_and_the_fault_with_names_as_text(trace, tmp_path):
    cuelight("report", trace, "-o", tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert not {"img", "script", "link"} & set(page.tags)
    assert page.tags.count("svg") == 2
    assert page.texts["runs"][0].startswith("Runs: 501. Failed: 0.")
    assert f"run 500: node '{MARKUP}' (Log) made nan" in page.texts["fault"][0]
    assert {"shift (Sub)", f"{MARKUP} (Log)", "squash (Tanh)"} <= set(page.texts["neighbours"])
    assert MARKUP in page.texts["costs"]
    ranges = page.texts["ranges"]
    assert ranges[ranges.index("shift") :][:5] == ["shift", "Sub", "-1", "4", "0"]


def test_only_a_report_is_replaced(trace, tmp_path):
    for _ in range(2):
        package.Trace(trace).report(tmp_path / "report.html")
    assert "not a report" in failure("report", trace, "-o", trace)
