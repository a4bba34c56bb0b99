"""`lissom generate`, and `lissom bench` on a decoder."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from decoding import decoders
from lissom.cli import generate, main
from lissom.decoding import Stream, load_decoder

CONTEXT = decoders.CONTEXT


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return load_decoder(decoders.save_with_tokenizer(tmp_path_factory.mktemp("model")), threads=1)


@pytest.fixture
def folder(compiled, monkeypatch):
    monkeypatch.setattr(generate, "load_decoder", lambda *_, **options: compiled)
    return decoders.save_with_tokenizer(Path("model"))


def encode(text):
    return decoders.tokenizer().encode(text).ids


def script(monkeypatch, text):
    """Have the model say this in each reply."""

    def say(stream, *_, **__):
        for token in encode(text):
            stream.feed([token])
            yield np.int64([token])

    monkeypatch.setattr(Stream, "generate", say)


@pytest.mark.parametrize(
    ("options", "text"), [([], "uho</s>a"), (["--system", "be"], "sbe</s>uho</s>a"), (["--raw"], "ho")]
)
def test_the_reply_is_the_peers(cli, folder, options, text):
    row = encode(text)
    for _ in range(5):
        row.append(int(decoders.expected("builder", [row]).argmax()))
    result = cli("generate", folder, "ho", "--max-tokens", 5, *options)
    assert result.stdout == decoders.tokenizer().decode(row[-5:]).replace("\x1b", r"\x1b") + "\n"
    assert re.fullmatch(
        rf"Prompt: {len(row) - 5} tokens, [\d.]+ tokens/s. Reply: 5 tokens, [\d.]+ tokens/s.\n", result.stderr
    )


def test_characters_come_whole_and_steer_nothing(cli, folder, monkeypatch):
    script(monkeypatch, "é\nbé\x1bc</s>")
    assert cli("generate", folder, "hi \udcff").stdout == "é\nbé\\x1bc\n"


def test_a_chat_reads_only_what_each_turn_adds(folder, monkeypatch):
    script(monkeypatch, "ok</s>")
    result = CliRunner().invoke(main, ["generate", str(folder)], input="hi\n\nmore\nfar too much\n")
    assert (result.exit_code, result.stdout) == (1, "ok\nok\n")
    assert re.findall(r"Prompt: (\d+)", result.stderr) == [str(len(encode(x))) for x in ("uhi</s>a", "umore</s>a")]
    assert f"context is {CONTEXT} tokens" in result.stderr


def test_a_seed_repeats_a_sample(cli, folder):
    replies = [cli("generate", folder, "hi", "--temperature", 2, "--top-k", 30, "--seed", x).stdout for x in (0, 0, 1)]
    assert replies[0] == replies[1] != replies[2]


def test_says_what_is_wrong(cli, folder, monkeypatch):
    assert "top_p" in cli("generate", folder, "hi", "--top-p", 2, status=2).stderr
    assert "empty" in cli("generate", folder, "", "--raw", status=1).stderr
    for template, complaint in ("{{ raise_exception('no') }}", "fails: no"), ("{{ messages.clear() }}", "unsafe"):
        (folder / "chat_template.jinja").write_text(template)
        assert complaint in cli("generate", folder, "hi", status=1).stderr
    (folder / "tokenizer.json").write_text("{}")
    assert "is not a tokenizer" in cli("generate", folder, "hi", status=1).stderr
    (folder / "tokenizer.json").unlink()
    assert "no tokenizer.json" in cli("generate", folder, "hi", status=1).stderr
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "generate extra" in cli("generate", folder, "hi", status=1).stderr


def test_bench_times_prompts_and_tokens(cli, report, folder):
    found = report("bench", folder, "--context", 1, "--context", 20, "--html", "page.html", "--threads", 1)
    assert [x["context"] for x in found["contexts"]] == [1, 20]
    assert all(x["prompt_seconds"] > 0 < x["token_seconds"] for x in found["contexts"])
    assert found["profile"] and "median of" in Path("page.html").read_text()
    assert "Next token ms" in cli("bench", folder / "model.onnx", "--threads", 1).stdout
    assert "leave room" in cli("bench", folder, "--context", CONTEXT, "--threads", 1, status=1).stderr


def test_bench_takes_a_context_only_for_a_decoder(cli, affine):
    assert "not a decoder" in cli("bench", affine, "--context", 8, status=1).stderr
    assert "cannot go with" in cli("bench", affine, "--context", 8, "--against", "onnxruntime", status=2).stderr
