"""However weights change after compiling, results follow."""

import copy
import ctypes
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import lissom
from lissom.dynamo import weights


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer, self.norm = nn.Embedding(9, 4), nn.Linear(4, 6), nn.BatchNorm1d(6).eval()
        self.scale = torch.ones(6)

    def forward(self, tokens):
        return self.norm(self.layer(self.table(tokens))) * self.scale


TOKENS = torch.tensor([1, 2, 8])


def step(network):
    network.layer.weight.grad = torch.ones(6, 4)
    torch.optim.Adam([network.layer.weight], lr=0.1, fused=True).step()


def test_every_kind_of_write_is_seen(models, monkeypatch):
    monkeypatch.setattr(weights, "FREE_COMPILATIONS", 100)
    run = torch.compile(network := Network(), backend="lissom")
    layer = network.layer
    array, raw = layer.weight.detach().numpy(), ctypes.c_float.from_address(layer.bias.data_ptr())
    changes = [
        lambda: layer.weight.add_(1),
        lambda: layer.weight.data.mul_(-1),
        lambda: array.__setitem__([0, 1], array[[1, 0]]),
        lambda: setattr(raw, "value", 7),
        lambda: step(network),
        lambda: network.norm.running_mean.data.fill_(3),
        lambda: network.scale.data.mul_(2),
        lambda: network.load_state_dict(Network().state_dict()),
        lambda: network.load_state_dict(Network().state_dict(), assign=True),
        lambda: setattr(layer, "bias", nn.Parameter(torch.randn(6))),
        lambda: setattr(layer.weight, "data", torch.randn(6, 4)),
    ]
    run(TOKENS)
    for count, change in enumerate(changes, 2):
        before = network(TOKENS)
        change()
        assert not torch.allclose(network(TOKENS), before)
        assert_close([run(TOKENS), run(TOKENS)], [network(TOKENS)] * 2)
        assert len(models) == count
    # A table is read where it lies.
    network.table.weight.data.neg_()
    assert_close(run(TOKENS), network(TOKENS))
    assert len(models) == len(changes) + 1


@pytest.mark.parametrize(
    "context",
    [torch.inference_mode, lambda: torch._inductor.config.patch(freezing=True)],
    ids=["inference", "freezing"],
)
def test_writes_are_seen_in_other_modes(context):
    with context():
        run = torch.compile(network := Network(), backend="lissom")
        for _ in range(2):
            assert_close(run(TOKENS), network(TOKENS))
            network.layer.weight.data.mul_(2)


def test_instances_share_a_graph_but_not_weights(models):
    networks = [Network() for _ in range(6)]
    networks.append(copy.deepcopy(networks[0]))
    run = torch.compile(lambda network: network(TOKENS), backend="lissom")
    assert_close([*map(run, networks * 2)], [network(TOKENS) for network in networks * 2])
    assert [len(model.calls) for model in models] == [2] * 7
    last = weakref.ref(models.pop())
    del networks[-1]
    gc.collect()
    assert last() is None


def test_restless_weights_are_not_compiled_again_and_again(models):
    run = torch.compile(network := Network(), backend="lissom")
    with pytest.warns(lissom.FallbackWarning, match="keep changing"):
        for _ in range(20):
            network.layer.bias.data += 1
            assert_close(run(TOKENS), network(TOKENS))
    assert len(models) == 1 + weights.FREE_COMPILATIONS
    for _ in range(weights.STEADY_CALLS):
        assert_close(run(TOKENS), network(TOKENS))
    assert len(models) == 2 + weights.FREE_COMPILATIONS


@pytest.mark.parametrize("threads", [1, 3])
def test_a_checksum_covers_every_element(monkeypatch, threads):
    monkeypatch.setattr(weights, "_THREAD_BYTES", 40)
    tensors = [torch.randn(7, 9).T, torch.randn(()), torch.randn(8, 8)[1:, ::3], torch.randn(0, 3)]
    checksum = weights.Checksum(tensors, threads)
    for tensor in tensors:
        for index in torch.ones_like(tensor).nonzero().tolist():
            before = checksum()
            tensor[tuple(index)] += 1
            assert checksum() != before
            assert checksum() == checksum()
