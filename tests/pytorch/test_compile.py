"""torch.compile(backend="lissom") against eager mode."""

import logging

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import lissom


def compiled(function, **options):
    return torch.compile(function, backend="lissom", **options)


def convolutions():
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout())
    network(torch.randn(4, 3, 5, 5) + 1)
    return network.eval()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_tensors_are_shared_and_keep_their_layout(models, layout):
    network, x = convolutions().to(memory_format=layout), torch.randn(2, 3, 9, 7).to(memory_format=layout)
    assert_close(y := compiled(network)(x), network(x), check_stride=True)
    (((feed,), (result,)),) = ((feeds.values(), results.values()) for feeds, results in models[0].calls)
    assert (feed.ctypes.data, result.ctypes.data) == (x.data_ptr(), y.data_ptr())
    assert feed.flags.c_contiguous
    x.resize_(1000)


def test_any_strides_and_dtypes():
    def f(sliced, transposed, expanded, narrow, flags, scalar, empty):
        return sliced + transposed * expanded, narrow * 2, flags & (sliced > 0), scalar + 1, empty - 1

    x = torch.randn(9, 9)
    arguments = x[1:5, ::3], x[:3, :4].T, x[0, :3].expand(4, 3), x.bfloat16(), x[:4, :3] < 1, x[2, 2].long(), x[:0]
    assert_close(compiled(f)(*arguments), f(*arguments))


def test_one_model_serves_open_sizes(models, caplog):
    class Text(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.norm = nn.Embedding(50, 8), nn.LayerNorm(8)

        def forward(self, tokens, shift):
            rows, length = tokens.shape
            x = self.norm(self.table(tokens) + torch.arange(length)[:, None] + torch.tensor([1.0, 2] * 4))
            x = x.view(rows, length, 2, 4).transpose(1, 2)
            return functional.scaled_dot_product_attention(x, x, x, is_causal=True) + shift, length * 2

    run = compiled(text := Text().eval(), dynamic=True)
    for shape, shift in ((3, 5), 7), ((6, 11), 9), ((2, 3), 4):
        assert_close(run(tokens := torch.randint(50, shape), shift), text(tokens, shift))
    assert [len(model.calls) for model in models] == [3]
    assert [x.message for x in caplog.records if x.levelno >= logging.WARNING] == []
    with pytest.raises(IndexError):
        run(torch.full((3, 5), 50), 7)


def test_a_python_float_is_never_stale():
    run, x = compiled(lambda x, scale: x * scale, dynamic=True), torch.randn(5, dtype=torch.float64)
    for scale in 0.1, 0.3, 0.1:
        assert torch.equal(run(x, scale), x * scale)


def test_float64_keeps_its_python_numbers():
    def arithmetic(x):
        return x + 0.1, x - 0.1, x * 0.1, x / 0.1

    def leaky(x):
        return functional.leaky_relu(x, 0.1)

    x = torch.randn(9, dtype=torch.float64) - 1
    assert_close(compiled(arithmetic)(x), arithmetic(x), rtol=1e-15, atol=0)
    with pytest.warns(lissom.FallbackWarning, match="negative_slope=0.1"):
        assert torch.equal(compiled(leaky)(x), leaky(x))


def test_what_the_exporter_would_get_wrong():
    def f(x, heads, visible):
        hiding = torch.zeros(5, 5).masked_fill(~visible, -torch.inf)
        attended = (functional.scaled_dot_product_attention(heads, heads, heads, mask) for mask in (visible, hiding))
        return x.expm1(), x.log1p(), x.double().expm1(), x.double().log1p(), functional.logsigmoid(x), *attended

    x = torch.tensor([-200, -1, -0.7, -0.3, -1e-6, 0, 1e-20, 1e-3, 0.4, 0.9, 30, 100, torch.inf])
    arguments = x, torch.randn(1, 2, 5, 4), torch.ones(5, 5, dtype=torch.bool).tril(-1)
    results, expected = compiled(f)(*arguments), f(*arguments)
    assert_close(results[:4], expected[:4], rtol=2e-6, atol=0, equal_nan=True)
    assert_close(results[4:], expected[4:])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_binary_functions_at_their_edges(dtype):
    def f(a, b):
        return a.atan2(b), a // b, a % b, 7 % b, a.div(b, rounding_mode="floor"), a.logaddexp(b), a.logaddexp2(b)

    x = torch.tensor([-torch.inf, -200, -1, -0.0, 0, 1e-5, 0.1, 1, 3, 200, torch.inf, torch.nan], dtype=dtype)
    assert_close(compiled(f)(x[:, None], x), f(x[:, None], x), rtol=1e-6, atol=1e-7, equal_nan=True)


def test_what_is_not_finite_stays_in_its_place():
    def f(x, cube):
        diagonals = cube.diagonal(), cube.diagonal(1, -1, 0), cube.diagonal(-2, 1, 2), cube.diagonal(9)
        return x.sign(), x.signbit(), x.angle(), x.logit(0.25), *(y + 1 for y in diagonals), cube[0].trace()

    x, cube = torch.tensor([-torch.inf, -0.0, 0, 0.5, torch.inf, torch.nan]), torch.randn(3, 5, 4)
    cube[:, 0, 1] = -torch.inf
    assert_close(compiled(f, dynamic=True)(x, cube), f(x, cube), equal_nan=True)


def test_integers_are_divided_exactly():
    def f(a, b):
        rounded = (a.div(divisor, rounding_mode=mode) for mode in ("floor", "trunc") for divisor in (b, 3))
        return *rounded, a // b, a % b, a.fmod(b), a // len(b), len(a) % (b + 0.5), a // 2.5, a.abs().byte() // 7

    a, b = torch.tensor([[-(1 << 60) - 1], [-7], [0], [6], [(1 << 24) + 1]]), torch.tensor([-3, 1, 2, 1 << 40])
    assert_close(compiled(f, dynamic=True)(a, b), f(a, b), rtol=0, atol=0)


def test_bytes_stay_unsigned():
    def f(x):
        return (x << 1).float(), (x >> 4) * 20, x[0].angle()

    assert_close(compiled(f)(x := torch.tensor([[0, 100, 255]], dtype=torch.uint8)), f(x))


def test_a_copy_broadcasts():
    def f(x):
        return torch.empty_like(x).copy_(x[0]).sum(0), torch.empty_like(x).copy_(x[:, :1].long())

    assert_close(compiled(f, dynamic=True)(x := torch.randn(2, 3) * 9), f(x))


def test_a_negative_size_is_rounded_down():
    run = compiled(lambda x: x[: -(-len(x) // 3)] + 1, dynamic=True)
    assert [len(run(torch.ones(n))) for n in (7, 8, 9, 10)] == [3, 3, 3, 4]


def test_a_scaled_size_is_never_off_by_one():
    run = compiled(lambda x: torch.arange(int(x.shape[0] * 0.7)) + x[0], dynamic=True)
    with pytest.warns(lissom.FallbackWarning, match="off by one"):
        assert len(run(torch.ones(90))) == 62


def test_a_dtype_is_that_of_the_arithmetic_and_windows_are_pytorchs():
    def f(x):
        wide = {"dim": 0, "dtype": torch.float32}
        return x.softmax(**wide), x.log_softmax(**wide), x.mean(**wide), x * torch.hamming_window(6)

    assert_close(compiled(f)(x := torch.randn(6).half()), f(x))


def test_stacking_and_squeezing():
    def f(x):
        return torch.hstack([x, x]), torch.vstack([x, x[0]]), torch.dstack([x, -x]), x[:1].squeeze(1).squeeze(0) + 1

    assert_close(compiled(f)(x := torch.randn(2, 3)), f(x))


def asserting(x, i):
    torch._assert_async((i > 0).all(), "not positive")
    return x + 1


@pytest.mark.parametrize(
    ("function", "wrong", "complaint"),
    [
        (lambda x, i: functional.embedding(i, x), -1, "out of range"),
        (lambda x, i: x.index_select(0, i), -1, "out of range"),
        (lambda x, i: x.gather(1, i[None]), -1, "out of bounds"),
        (lambda x, i: x + 7 // i[0], 0, "ZeroDivision"),
        (lambda x, i: x[:2].T + 7 % i, 0, "ZeroDivision"),
        (asserting, 0, "not positive"),
    ],
    ids=["embedding", "index_select", "gather", "quotient", "remainder", "assertion"],
)
def test_data_that_eager_mode_refuses(function, wrong, complaint):
    run, x, right = compiled(function, fullgraph=True), torch.randn(3, 3), torch.tensor([2, 1])
    assert_close(run(x, right), function(x, right))
    with pytest.raises((IndexError, RuntimeError), match=complaint):
        run(x, torch.tensor([wrong, 1]))


def test_results_alias_as_in_eager_mode():
    def f(x, other):
        y = x.sin()
        row = y[1]
        y.add_(1)
        return x, other[1:].T, y, row, y.detach(), *(x + 1).chunk(2, 1), x.cos()[:, 0]

    def sharing(tensors):
        return [[a.untyped_storage() is b.untyped_storage() for a in tensors] for b in tensors]

    run, whole = compiled(f, dynamic=True), torch.randn(30, 6)
    for arguments in (whole[2:5], whole[7:11]), (torch.randn(9, 6)[4:], whole[3:10]):
        assert_close(results := run(*arguments), expected := f(*arguments))
        assert results[0] is arguments[0]
        assert sharing([*arguments, *results]) == sharing([*arguments, *expected])


def test_graph_breaks_and_inner_modes(models):
    def f(x):
        with torch.no_grad():
            y = layer(x)
            torch._dynamo.graph_break()
            return y.reshape(-1)[: x.shape[0]] * 2

    layer, x = nn.Linear(4, 4), torch.randn(3, 4)
    with torch.enable_grad():
        assert_close(compiled(f)(x), f(x))
        assert torch.is_grad_enabled()
    assert len(models) == 2


def test_autocast_and_bfloat16():
    layer, x = nn.Linear(16, 4), torch.randn(3, 16)
    with torch.autocast("cpu"):
        assert_close(compiled(layer)(x), layer(x))
    layer, x = layer.bfloat16(), x.bfloat16()
    assert_close(compiled(layer)(x), layer(x))


def test_threads_are_pytorchs(models):
    run, x = compiled(lambda x: x + 1), torch.randn(3)
    for threads in 1, 2:
        torch.set_num_threads(threads)
        assert_close(run(x), x + 1)
    assert [model.threads for model in models] == [1, 2]


def test_options():
    layer, x = nn.Linear(512, 512), torch.randn(128, 512)
    assert_close(compiled(layer, options={"precision": "half"})(x), layer(x), atol=1e-2, rtol=0)
    with pytest.raises(Exception, match="there is no option 'freezing'"):
        compiled(layer, options={"freezing": True})(x)


def in_pytorch(reason, function, *arguments):
    """The results of two calls, which give one warning between them."""
    run = compiled(function)
    with pytest.warns(lissom.FallbackWarning, match=reason) as caught:
        results = run(*arguments), run(*arguments)
    assert [x.category for x in caught].count(lissom.FallbackWarning) == 1
    return results


def test_gradients_flow():
    layer, x = nn.Linear(4, 1), torch.randn(3, 4)
    with torch.enable_grad():
        in_pytorch("needs gradients", layer, x)[0].sum().backward()
    assert_close(layer.weight.grad[0], x.sum(0))


@pytest.mark.parametrize(
    "change", [lambda x: x[1:].add_(1) * 2, lambda x: x.data[1:].add_(1) * 2], ids=["view", "data"]
)
def test_inputs_are_changed(change):
    in_pytorch("changes its inputs|cannot export", change, x := torch.zeros(3))
    assert x.tolist() == [0, 2, 2]


def test_batch_norm_learns_in_training_mode():
    ours, theirs, x = nn.BatchNorm1d(4), nn.BatchNorm1d(4), torch.randn(5, 4)
    assert_close(in_pytorch("training=True.*eval", ours, x), (theirs(x), theirs(x)))
    assert_close(ours.state_dict(), theirs.state_dict())


def test_dropout_follows_pytorchs_generator():
    layer, x = nn.Dropout(), torch.ones(100)
    results = in_pytorch("random numbers", layer, x)
    torch.manual_seed(0)
    assert_close(results, (layer(x), layer(x)))


def test_a_switch_of_mode_reaches_the_caller():
    def f(x):
        torch.set_grad_enabled(True)
        return x + 1

    with pytest.warns(lissom.FallbackWarning, match="switches gradients"):
        compiled(f)(torch.ones(2))
    assert torch.is_grad_enabled()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (torch.linalg.eigvalsh, "cannot export it to ONNX"),
        (lambda x: x.T.as_strided((2,), (1,)) + 1, "lie in memory"),
        (torch.fft.fft, "not dense, real"),
        (lambda x: functional.avg_pool2d(x[None], 2, divisor_override=3), "divisor_override=3"),
        (lambda x: x.scatter_reduce(0, (x > 0).long(), x, "mean"), "reduce=mean"),
        (lambda x: x.double().abs().log10(), "round to float32"),
        (lambda x: functional.leaky_relu(x.double()), "negative_slope=0.01"),
        (lambda x: (x > 0).byte().any(0), "bool for uint8"),
        (lambda x: functional.interpolate(x.repeat(1, 1, 30), scale_factor=0.7), "scale_factors"),
        (lambda x: torch.complex(x[0, 1], x[0, 2]).sum().abs(), "imaginary part"),
        (lambda x: (x * 100).logcumsumexp(0), "underflow"),
        (lambda x: functional.interpolate(x[None, None], 2, None, "bilinear", True, antialias=True), "align_corners"),
    ],
    ids=[
        "eigenvalues",
        "strides",
        "complex",
        "divisor",
        "mean",
        "constant",
        "default",
        "any",
        "scale",
        "pairs",
        "underflow",
        "corners",
    ],
)
def test_unsupported_operators(function, reason):
    x = torch.randn(3, 3)
    assert_close(in_pytorch(reason, lambda x: function(x), x)[1], function(x))
