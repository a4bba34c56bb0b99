"""Tiny decoders with random weights, one for each family of exports, and their logits by ONNX Runtime."""

import json
from functools import cache

import numpy as np
import onnx
import onnxruntime
import tokenizers

VOCABULARY, CONTEXT, HEADS, SIZE, WINDOW = 40, 24, 2, 16, 5
WIDTH = HEADS * SIZE
CACHE = f"float[batch, {HEADS}, past, {SIZE}]"


def weights():
    random = np.random.default_rng(0)
    matrices = dict.fromkeys(("wq", "wk", "wv"), (WIDTH, WIDTH))
    shapes = {"words": (VOCABULARY, WIDTH), "places": (CONTEXT, WIDTH), "wo": (WIDTH, VOCABULARY), **matrices}
    angles = np.outer(np.arange(CONTEXT), 0.7 ** np.arange(SIZE // 2)).astype(np.float32)
    return {
        **{name: random.standard_normal(shape, np.float32) * 0.35 for name, shape in shapes.items()},
        "cos": np.cos(angles),
        "sin": np.sin(angles),
        "hidden": np.float32(-1e30),
        "zero": np.int64(0),
        "one": np.int64(1),
        "two": np.int64(2),
        "window": np.int64(WINDOW),
        "axis1": np.int64([1]),
        "axes12": np.int64([1, 2]),
        "split": np.int64([0, 0, HEADS, SIZE]),
        "joined": np.int64([0, 0, WIDTH]),
    }


def model(inputs, outputs, body):
    imports = '<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>'
    proto = onnx.parser.parse_model(f"{imports} decoder ({inputs}) => ({outputs}) {{ {body} }}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights().items())
    return proto


def pair(tense, kind="", shape=CACHE):
    """The keys and the values, declared, or just named if there is no shape."""
    return ", ".join(f'{shape} "{tense}.0{kind}.{part}"' for part in ("key", "value"))


def heads(name, x, weight):
    return f"""flat_{weight}_{x} = MatMul({x}, {weight})
        split_{weight}_{x} = Reshape(flat_{weight}_{x}, split)
        {name} = Transpose<perm = [0, 2, 1, 3]>(split_{weight}_{x})"""


def attend(name, kind, mask=None):
    return f"""{name}_keys = Transpose<perm = [0, 1, 3, 2]>("present.0{kind}.key")
        {name}_scores = MatMul(q, {name}_keys)
        {name}_masked = {f"Where({mask}, {name}_scores, hidden)" if mask else f"Identity({name}_scores)"}
        {name}_weights = Softmax({name}_masked)
        {name}_heads = MatMul({name}_weights, "present.0{kind}.value")
        {name}_rows = Transpose<perm = [0, 2, 1, 3]>({name}_heads)
        {name} = Reshape({name}_rows, joined)"""


def columns(past):
    """The cache's columns of the new tokens, and each one's distance from every column."""
    return f"""ids_shape = Shape(input_ids)
        count = Gather(ids_shape, one)
        {f'past_shape = Shape("{past}") start = Gather(past_shape, two)' if past else "start = Identity(zero)"}
        total = Add(start, count)
        new = Range(start, total, one)
        every = Range(zero, total, one)
        upright = Unsqueeze(new, axis1)
        distance = Sub(upright, every)
        causal = GreaterOrEqual(distance, zero)"""


def embed(positions, kind, has_past):
    past, present = f"past_key_values.0{kind}", f"present.0{kind}"
    joins = (
        f'"{present}.{part}" = ' + (f'Concat<axis = 2>("{past}.{part}", {x})' if has_past else f"Identity({x})")
        for part, x in (("key", "k"), ("value", "v"))
    )
    return f"""word = Gather(words, input_ids)
        place = Gather(places, {positions})
        x = Add(word, place)
        {heads("q", "x", "wq")} {heads("k", "x", "wk")} {heads("v", "x", "wv")} {" ".join(joins)}"""


IDS, MASK = "int64[batch, length] input_ids", "int64[batch, total] attention_mask"
LOGITS = f"float[batch, length, {VOCABULARY}] logits"
PRESENT = f"float[batch, {HEADS}, total, {SIZE}]"


def builder():
    """As onnxruntime-genai's builder writes it: GroupQueryAttention counts the mask, and the head size is open."""
    return model(
        f"{IDS}, {MASK}, {pair('past_key_values', shape=f'float[batch, {HEADS}, past, size]')}",
        f"{LOGITS}, {pair('present', shape=f'float[batch, {HEADS}, total, size]')}",
        f"""x = Gather(words, input_ids)
        q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
        packed = Concat<axis = 2>(q, k, v)
        counts = ReduceSum<keepdims = 0>(attention_mask, axis1)
        lasts = Sub(counts, one)
        lasts32 = Cast<to = 6>(lasts)
        shape = Shape(attention_mask)
        total = Gather(shape, one)
        total32 = Cast<to = 6>(total)
        y, {pair("present", shape="")} = com.microsoft.GroupQueryAttention<
            num_heads = {HEADS}, kv_num_heads = {HEADS}, do_rotary = 1
        >(packed, "", "", {pair("past_key_values", shape="")}, lasts32, total32, cos, sin)
        z = Add(x, y)
        logits = MatMul(z, wo)""",
    )


def optimum(has_positions=True):
    """Attention spelled out, with a sliding window that would count a hole in the cache as a token."""
    positions = ", int64[batch, length] position_ids" * has_positions
    return model(
        f"{IDS}, {MASK}{positions}, {pair('past_key_values')}",
        f"{LOGITS}, {pair('present', shape=PRESENT)}",
        f"""{columns("past_key_values.0.key")} {embed("position_ids" if has_positions else "new", "", True)}
        near = Less(distance, window)
        band = And(causal, near)
        used = Cast<to = 9>(attention_mask)
        wide = Unsqueeze(used, axes12)
        seen = And(band, wide)
        {attend("y", "", "seen")}
        z = Add(x, y)
        logits = MatMul(z, wo)""",
    )


SOUND, HEARD = f"float[batch, frames, {WIDTH}] sound", f"float[batch, {HEADS}, frames, {SIZE}]"
BOTH_PASTS = f"{pair('past_key_values', '.decoder')}, {pair('past_key_values', '.encoder', HEARD)}"
OWN_OUTPUTS = f"{LOGITS}, {pair('present', '.decoder', PRESENT)}"
ALL_OUTPUTS = f"{OWN_OUTPUTS}, {pair('present', '.encoder', HEARD)}"


def transcribing(is_later):
    """Whisper's two calls. The later one was traced with one token, so it has no causal mask."""
    cross = (
        f'"present.0.encoder.{part}" = Identity("past_key_values.0.encoder.{part}")'
        if is_later
        else heads(f'"present.0.encoder.{part}"', "sound", weight)
        for part, weight in (("key", "wk"), ("value", "wv"))
    )
    return f"""{columns(is_later and "past_key_values.0.decoder.key")} {embed("new", ".decoder", is_later)}
        {" ".join(cross)} {attend("y", ".decoder", not is_later and "causal")} {attend("heard", ".encoder")}
        z = Sum(x, y, heard)
        logits = MatMul(z, wo)"""


def first_call():
    return model(f"{IDS}, {SOUND}", ALL_OUTPUTS, transcribing(False))


def later_call():
    return model(f"{IDS}, {BOTH_PASTS}", OWN_OUTPUTS, transcribing(True))


def merged():
    arms = (
        f"{arm}_branch = {arm} () => ({ALL_OUTPUTS}) {{ {transcribing(arm == 'then')} }}" for arm in ("then", "else")
    )
    inner = ", ".join(arms).replace('"present.', '"inner.').replace("logits", "scores")
    return model(
        f"{IDS}, {SOUND}, {BOTH_PASTS}, bool[1] use_cache_branch",
        ALL_OUTPUTS,
        f"logits, {pair('present', '.decoder', '')}, {pair('present', '.encoder', '')} = If<{inner}>(use_cache_branch)",
    )


FAMILIES = {
    "builder": {"model.onnx": builder},
    "optimum": {"model.onnx": optimum},
    "no positions": {"onnx/model.onnx": lambda: optimum(has_positions=False)},
    "merged": {"decoder_model_merged.onnx": merged},
    "pair": {"decoder_model.onnx": first_call, "decoder_with_past_model.onnx": later_call},
}
TRANSCRIBERS = "merged", "pair"


def save(family, folder):
    for name, make in FAMILIES[family].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(make(), folder / name)
    if family == "builder":
        config = {"context_length": CONTEXT, "eos_token_id": [2], "decoder": {"filename": "model.onnx"}}
        (folder / "genai_config.json").write_text(json.dumps({"model": config}))
    else:
        (folder / "config.json").write_text(json.dumps({"max_position_embeddings": CONTEXT, "eos_token_id": 2}))
    return folder


TEMPLATE = "{% for m in messages %}{{ m.role[0] + m.content + eos_token }}{% endfor %}{{ 'a' * add_generation_prompt }}"


def tokenizer():
    """One token for each of a few bytes: letters, the escape character, and the two halves of an "é"."""
    words = ["<unk>", "<s>", "</s>", "<0x1B>", "<0xC3>", "<0xA9>", *"abcdefghijklmnopqrstuvwxyz \n.,?!HW"]
    made = tokenizers.Tokenizer(
        tokenizers.models.BPE({x: i for i, x in enumerate(words)}, [], unk_token="<unk>", byte_fallback=True)
    )
    made.decoder = tokenizers.decoders.Sequence([tokenizers.decoders.ByteFallback(), tokenizers.decoders.Fuse()])
    made.add_special_tokens(words[:3])
    return made


def save_with_tokenizer(folder, context=CONTEXT):
    """A builder's folder that can chat."""
    folder.mkdir(exist_ok=True)
    proto = builder()
    for table in (x for x in proto.graph.initializer if x.name in ("cos", "sin")):
        repeated = np.resize(onnx.numpy_helper.to_array(table), (context, SIZE // 2))
        table.CopyFrom(onnx.numpy_helper.from_array(repeated, table.name))
    onnx.save(proto, folder / "model.onnx")
    tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "genai_config.json").write_text(json.dumps({"model": {"context_length": context}}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "</s>", "chat_template": TEMPLATE}))
    return folder


def sounds(batch):
    return np.random.default_rng(1).standard_normal((batch, 3, WIDTH), np.float32)


@cache
def session(family):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    proto = first_call() if family in TRANSCRIBERS else next(iter(FAMILIES[family].values()))()
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def expected(family, rows, sound=None):
    """The logits after each row, which ONNX Runtime reads alone, in one call, and with an empty cache."""
    engine, logits = session(family), []
    for i, row in enumerate(rows):
        ids = np.int64([row])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(len(row))[None]}
        feeds["sound"] = (sounds(len(rows)) if sound is None else sound)[i : i + 1]
        empty = np.empty((1, HEADS, 0, SIZE), np.float32)
        logits.append(engine.run(["logits"], {x.name: feeds.get(x.name, empty) for x in engine.get_inputs()})[0][0, -1])
    return np.array(logits)
