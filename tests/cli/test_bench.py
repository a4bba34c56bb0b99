import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lissom.checking.agreement import deviation, worst_deviation
from lissom.checking.peers import PEERS
from lissom.cli.profile.drawing import ROW_HEIGHT, Box, drawing


def test_percentiles_and_profile(cli, report, convolution):
    found = report("bench", convolution, "--profile", "--threads", 2)
    (own,) = found["engines"]
    assert 0 < own["seconds"]["min"] <= own["seconds"]["p50"] <= own["seconds"]["p90"] <= own["seconds"]["p99"]
    assert found["threads"] == 2
    assert max(step["flops"] for step in found["profile"]) == 2 * (4 * 5 * 4) * (3 * 3 * 3)
    assert "GFLOP/s" in cli("bench", convolution, "--profile").stdout


def test_a_profile_gives_shares_of_the_limits(report, affine):
    found = report("bench", affine, "--profile", "--value", "gain=2", "--shape", "x=50x3")
    (step,), limits = found["profile"], found["limits"]
    assert step["bytes"] >= 4 * (50 * 3 + 3 * 2 + 50 * 2)
    assert step["arithmetic_share"] == pytest.approx(step["flops"] / step["seconds"] / limits["flops_per_second"])
    assert step["bandwidth_share"] == pytest.approx(step["bytes"] / step["seconds"] / limits["bytes_per_second"])


def test_a_gather_counts_only_the_rows_that_it_reads(report, save_model):
    model = save_model("(int64[n] i) => (float[n, 8] y) { y = Gather(table, i) }", table=np.ones((999, 8), np.float32))
    (step,) = report("bench", model, "--profile", "--shape", "i=5")["profile"]
    assert step["bytes"] == 5 * 8 + 2 * (5 * 8 * 4)


@pytest.mark.parametrize("peer", ["onnxruntime", "openvino"])
def test_a_peer_gets_the_same_inputs(report, affine, peer):
    if not PEERS[peer].version:
        pytest.skip(f"{peer} is not installed")
    found = report("bench", affine, "--against", f"{peer},litert", "--value", "gain=3", "--shape", "x=4x3")
    assert [engine["name"] for engine in found["engines"]] == ["lissom", peer]
    assert found["engines"][1]["agrees"]
    assert found["skipped"] == {"litert": "litert does not read ONNX models"}


def test_a_peer_that_disagrees_or_is_absent_is_shown(cli, affine, monkeypatch):
    wrong = replace(PEERS["onnxruntime"], adapter=lambda *_: lambda feeds: {"y": np.float32([[7, 7]])})
    monkeypatch.setitem(PEERS, "onnxruntime", wrong)
    monkeypatch.setitem(PEERS, "openvino", replace(PEERS["openvino"], package="no-such-package"))
    result = cli("bench", affine, "--against", "onnxruntime,openvino")
    assert "differ by" in result.stdout
    assert "openvino is not installed" in result.stderr


def test_bad_choices_of_peer(cli, affine):
    assert "onnxruntime, openvino, litert" in cli("bench", affine, "--against", "ort", status=2).stderr
    assert "--layout" in cli("bench", affine, "--against", "litert", "--layout", "nchw-to-nhwc", status=2).stderr


@pytest.mark.parametrize(
    ("actual", "expected", "share"),
    [
        ([1, -9], [1, -10], 0.1),
        ([np.inf, 3], [np.inf, 4], 0.25),
        (np.uint8([0, 200]), np.uint8([100, 200]), 0.5),
        ([], [], 0),
        ([np.nan, 1], [np.nan, 1], np.inf),
        ([1, 1], [1], np.inf),
        ([1e-9], [0.0], np.inf),
    ],
)
def test_deviation(actual, expected, share):
    assert deviation(np.array(actual), np.array(expected)) == share


def test_a_missing_output_never_agrees():
    assert worst_deviation({}, {"y": np.zeros(1)}) == np.inf


def test_the_page_holds_the_profile_and_fetches_nothing(report, affine):
    found = report("bench", affine, "--value", "gain=2", "--html", "page.html")
    page = Path("page.html").read_text("utf-8")
    assert f"The peak (dashed) is {found['limits']['flops_per_second'] / 1e9:,.1f} GFLOP/s" in page
    assert "4 of 6 weights are zero" in page
    assert re.findall(r'href="#(.*?)"', page)[:1] == re.findall(r'id="(.*?)"', page) == ["step1"]
    assert not re.search(r'<script|<link|src=|url\(|@import|href="[^#]', page)


def test_a_drawing_has_one_wire_for_a_result_that_skips_rows():
    sources = {0: [], 2: [0], 3: [0, 2], 5: [0, 3]}
    svg = drawing({key: Box("<", "&", key / 5, "", "", x) for key, x in sources.items()}).text
    tops = [int(y) for y in re.findall(r"translate\(\S+ (\d+)\)", svg)]
    assert tops == [0, ROW_HEIGHT, 2 * ROW_HEIGHT, 3 * ROW_HEIGHT]
    assert re.findall(r'fill-opacity="(.*?)"', svg) == ["0.00", "0.40", "0.60", "1.00"]
    assert len(re.findall(r"\dv\d", svg)) == 2 and svg.count("&lt;") == svg.count("&amp;") == 4


def test_the_page_of_a_model_without_steps(cli, save_model):
    model = save_model("() => (float[2] y) { y = Identity(w) }", w=np.ones(2, np.float32))
    cli("bench", model, "--html", "page.html")
    assert "No step multiplies" in Path("page.html").read_text("utf-8")


def test_the_page_never_replaces_the_model(cli, affine):
    before = affine.read_bytes()
    Path("link.html").symlink_to(affine)
    for target, message in (affine, "must end in .html"), ("link.html", "never overwritten"), ("a/b.html", "no folder"):
        assert message in cli("bench", affine, "--html", target, status=1).stderr
    assert affine.read_bytes() == before
