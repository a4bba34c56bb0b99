"""hf:// addresses through the real huggingface_hub, with a server on loopback standing in for the Hub."""

import hashlib
import http.server
import os
import threading

import pytest

from cache.layers import ANSWER, WIDTH, python, save

COMMIT = "c" * 40


@pytest.fixture
def hub(tmp_path):
    """Gives the environment in which the client uses this server, and the paths that it has downloaded."""
    save(tmp_path / "model.onnx", save_as_external_data=True, location="model.data")
    files = {
        f"/me/net/resolve/{revision}/onnx/{name}": (tmp_path / name).read_bytes()
        for name in ("model.onnx", "model.data")
        for revision in ("main", COMMIT)
    }
    downloads = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path, b"")
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            if self.path in files:
                downloads.append(self.path)
                self.wfile.write(files[self.path])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        yield environment, downloads
        server.shutdown()


def test_a_model_and_its_external_data_are_downloaded_once(hub):
    environment, downloads = hub
    address = "hf://me/net/onnx/model.onnx"
    # Offline, `read` finds both files in the client's cache, where they are links into another folder.
    through_read = ANSWER.replace("load(sys.argv[1],", "load(lissom.read(sys.argv[1]),")
    for script, offline in ((ANSWER, "0"), (ANSWER, "1"), (through_read, "1")):
        result = python(script, address, env=environment | {"HF_HUB_OFFLINE": offline})
        assert result.stdout == f"{WIDTH:.1f}\n", result.stderr
    assert [path.rpartition("/")[2] for path in downloads] == ["model.onnx", "model.data"]
