import warnings

import pytest
import torch

import lissom.dynamo.running


@pytest.fixture(autouse=True)
def _inference_on_one_thread():
    """A graph that runs in PyTorch fails the test, unless the test expects its warning."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.compiler.reset()
    with torch.no_grad(), warnings.catch_warnings(action="error", category=lissom.FallbackWarning):
        yield


@pytest.fixture
def models(monkeypatch):
    """The models that the backend has compiled, each with the feeds and results of its calls."""
    made = []

    class Recording(lissom.dynamo.running.Model):
        def __init__(self, loader, request):
            super().__init__(loader, request)
            self.threads, self.calls = loader.threads, []
            made.append(self)

        def run(self, feeds):
            self.calls.append((feeds, results := super().run(feeds)))
            return results

    monkeypatch.setattr(lissom.dynamo.running, "Model", Recording)
    return made
