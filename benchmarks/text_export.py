"""Tiny random text models, as both of PyTorch's exporters write them: all tokens, and one vector for each text."""

from pathlib import Path

import torch
import transformers

VOCABULARY, WIDTH = 100, 32
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "pad_token_id": 0,
}
FAMILIES = {
    "bert": {},
    "roberta": {},
    "distilbert": {"hidden_dim": 48},
    "albert": {"embedding_size": 16},
    "mpnet": {},
    "modernbert": {"local_attention": 8, "global_attn_every_n_layers": 2},
    "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8},
    "t5": {"d_kv": 8, "d_ff": 48},
    "gpt2": {"use_cache": False},
    "qwen3": {"num_key_value_heads": 2, "head_dim": 8, "use_cache": False},
    "clip_text_model": {},
    "torch": {},
}


class _TorchEncoder(torch.nn.Module):
    """PyTorch's own layers, which have the tokens first."""

    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.layers = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(WIDTH, 4, 48), 2, None, False)

    def forward(self, input_ids, attention_mask):
        return (self.layers(self.embedding(input_ids.T), src_key_padding_mask=attention_mask == 0).transpose(0, 1),)


class _Pooled(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        tokens = self.model(input_ids=ids, attention_mask=mask)[0]
        shares = mask.unsqueeze(-1).expand(tokens.size()).float()
        last = (mask * torch.arange(mask.shape[1])).argmax(1)
        mean = (tokens * shares).sum(1) / shares.sum(1).clamp(min=1e-9)
        return tokens, mean, tokens[:, 0], tokens[torch.arange(mask.shape[0]), last]


def export(family: str, exporter: str, target: Path) -> None:
    torch.manual_seed(0)
    if family == "torch":
        model = _TorchEncoder()
    else:
        config = transformers.AutoConfig.for_model(family, **_SIZES, **FAMILIES[family])
        model = transformers.T5EncoderModel(config) if family == "t5" else transformers.AutoModel.from_config(config)
    # With the usual small weights, tokens would hardly affect each other.
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=WIDTH**-0.5)
    names, axes = ["input_ids", "attention_mask"], {0: "batch", 1: "length"}
    options = {
        "dynamo": {"dynamo": True, "dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)] * 2},
        "torchscript": {"dynamo": False, "dynamic_axes": dict.fromkeys(names, axes)},
    }[exporter]
    example = torch.randint(3, VOCABULARY, (3, 19)), torch.tril(torch.ones(3, 19, dtype=torch.int64), 9)
    outputs = ["tokens", "average", "first", "last"]
    torch.onnx.export(
        _Pooled(model).eval(),
        example,
        target,
        input_names=names,
        output_names=outputs,
        external_data=False,
        verbose=False,
        **options,
    )
