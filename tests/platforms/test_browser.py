"""examples/web in headless Chromium, with digits drawn by the mouse."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from engine.toolchain import tool
from export.programs import compile_model

EXAMPLES = Path(__file__).parents[2] / "examples"
TURN = np.linspace(0, 2 * np.pi, 17)
# Strokes, as points on the canvas.
DIGITS = {
    0: [zip(140 + 60 * np.sin(TURN), 140 - 100 * np.cos(TURN), strict=True)],
    1: [[(150, 40), (145, 140), (140, 240)]],
    2: [[(85, 80), (115, 45), (165, 45), (185, 90), (150, 160), (85, 235), (200, 235)]],
    3: [[(90, 55), (150, 40), (180, 80), (130, 135), (190, 170), (175, 225), (90, 235)]],
    4: [[(130, 40), (70, 170), (210, 170)], [(175, 100), (160, 245)]],
    7: [[(80, 50), (195, 50), (125, 240)], [(105, 145), (210, 145)]],
}


@pytest.fixture
def page(tmp_path):
    """A page, and the address at which the example's folder is served."""
    shutil.copy(EXAMPLES / "web/index.html", tmp_path)
    chromium = shutil.which(tool("chromium", "chromium"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with sync_playwright() as playwright:
            yield (
                playwright.chromium.launch(executable_path=chromium).new_page(),
                f"http://127.0.0.1:{server.server_port}",
            )
        server.shutdown()


def test_drawn_digits_are_recognised(page, tmp_path):
    page, address = page
    page.goto(address)
    expect(answer := page.locator("output")).to_contain_text("how to compile", timeout=60_000)
    tool("wasm-ld", "lld")
    compile_model(EXAMPLES / "digits.onnx", "--target", "wasm32", output=str(tmp_path / "digits.wasm"))
    page.reload()
    corner = page.locator("canvas").bounding_box()
    for digit, strokes in DIGITS.items():
        expect(answer).to_have_text("Ready", timeout=60_000)
        for stroke in strokes:
            for number, (x, y) in enumerate(stroke):
                page.mouse.move(corner["x"] + x, corner["y"] + y)
                if not number:
                    page.mouse.down()
            page.mouse.up()
        expect(answer).to_contain_text(f"{digit} (")
        page.click("button")
