"""hf:// addresses, with a folder standing in for the Hub."""

import sys

import huggingface_hub
import pytest

import lissom
from cache.layers import assert_right, save
from lissom.decoding.folders import ModelFolder

COMMIT = "c" * 40


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    """Like the real client, this one links each file that it is asked for into a folder named after the commit."""
    requests = []

    def hf_hub_download(repo, file, repo_type, revision):
        requests.append((f"{repo_type} {repo}", file, revision))
        remote, local = tmp_path / "remote" / file, tmp_path / COMMIT / file
        if not remote.exists():
            raise LookupError("404")
        local.parent.mkdir(parents=True, exist_ok=True)
        if not local.exists():
            local.symlink_to(remote)
        return str(local)

    (tmp_path / "remote/onnx").mkdir(parents=True)
    save(tmp_path / "remote/onnx/model.onnx", save_as_external_data=True, location="model.data")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hf_hub_download)
    return requests


@pytest.mark.parametrize("load", [lissom.load, lambda address: lissom.load(lissom.read(address))], ids=["load", "read"])
@pytest.mark.parametrize("revision", [None, "v1"])
def test_external_data_comes_from_the_same_commit(fetched, load, revision):
    assert_right(load(f"hf://me/net{f'@{revision}' if revision else ''}/onnx/model.onnx"))
    assert fetched == [("model me/net", "onnx/model.onnx", revision), ("model me/net", "onnx/model.data", COMMIT)]


@pytest.mark.parametrize(
    ("place", "repo", "revision"),
    [
        ("me/net@refs/pr/3", "model me/net", "refs/pr/3"),
        ("me/net@feature%2Fint8", "model me/net", "feature/int8"),
        ("models/me/net", "model me/net", None),
        ("spaces/me/demo@v1", "space me/demo", "v1"),
    ],
)
def test_addresses_mean_what_they_do_to_the_client(fetched, place, repo, revision):
    lissom.read(f"hf://{place}/onnx/model.onnx")
    assert fetched == [(repo, "onnx/model.onnx", revision), (repo, "onnx/model.data", COMMIT)]


@pytest.mark.parametrize("address", ["", "me/net", "me/net/", "me/net/../x.onnx", "me/net@refs/pr/3", "buckets/a/b/c"])
def test_a_malformed_address_is_refused(fetched, address):
    with pytest.raises(lissom.InputError, match="hf://owner/repo/file"):
        lissom.load(f"hf://{address}")
    assert fetched == []


def test_a_missing_file_or_client_is_named(fetched, monkeypatch):
    with pytest.raises(lissom.ModelError, match=r"cannot fetch hf://me/net/other\.onnx: 404"):
        lissom.load("hf://me/net/other.onnx")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(lissom.UnsupportedError, match="pip install 'huggingface_hub"):
        lissom.load("hf://me/net/onnx/model.onnx")


@pytest.mark.parametrize("address", ["hf://me/net", "hf://me/net/onnx/", "hf://me/net/onnx/model.onnx"])
def test_a_decoder_finds_its_file_and_its_configuration(fetched, tmp_path, address):
    (tmp_path / "remote/config.json").write_text('{"n_positions": 77}')
    folder = ModelFolder.of(address)
    assert (folder.models(), folder.context()) == (["hf://me/net/onnx/model.onnx"], 77)


def test_a_revision_named_onnx_is_no_folder(fetched):
    assert ModelFolder.of("hf://me/net@refs/convert/onnx").context() is None
