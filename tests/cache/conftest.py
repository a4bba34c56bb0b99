import pytest

from cache import layers


@pytest.fixture
def path(tmp_path):
    return layers.save(tmp_path / "model.onnx")
