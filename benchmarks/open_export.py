"""Small vision networks with random weights, as PyTorch's two exporters write them with open batch and image sizes."""

from pathlib import Path

import torch
import transformers

# No two sizes are alike or 1, which an exporter would take for a rule.
EXAMPLE = 2, 3, 160, 224


def _segformer():
    sizes = {"hidden_sizes": [16, 32, 48, 64], "num_attention_heads": [1, 2, 3, 4], "decoder_hidden_size": 32}
    return transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(depths=[1] * 4, **sizes))


def _rt_detr():
    widths = [16, 32, 48, 64]
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=16, hidden_sizes=widths, depths=[1] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    encoder = {"encoder_in_channels": widths[1:], "encoder_hidden_dim": 32, "encoder_ffn_dim": 64}
    decoder = {"decoder_in_channels": [32] * 3, "d_model": 32, "decoder_ffn_dim": 64, "decoder_layers": 2}
    config = transformers.RTDetrConfig(backbone_config=backbone, num_queries=20, **encoder, **decoder)
    return transformers.RTDetrForObjectDetection(config)


def _swin():
    # The default exporter fails on a view after Swin's fused attention.
    sizes = {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}
    config = transformers.SwinConfig(attn_implementation="eager", **sizes)
    return transformers.SwinForImageClassification(config)


def _convnext():
    config = transformers.ConvNextConfig(hidden_sizes=[16, 32, 48, 64], depths=[1] * 4, layer_scale_init_value=1.0)
    return transformers.ConvNextForImageClassification(config)


NETWORKS = {"segformer": _segformer, "rt_detr": _rt_detr, "swin": _swin, "convnext": _convnext}


class _Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixels):
        return self.model(pixels).logits


def export(network: str, exporter: str, target: Path) -> None:
    torch.manual_seed(0)
    model = _Logits(NETWORKS[network]()).eval()
    # The usual small weights would leave little of the input in the output.
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
    axes = {0: "batch", 2: "height", 3: "width"}
    options = {
        "dynamo": {"dynamo": True, "dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)]},
        "torchscript": {"dynamo": False, "dynamic_axes": {"pixels": axes}},
    }[exporter]
    example = (torch.randn(EXAMPLE),)
    torch.onnx.export(model, example, target, input_names=["pixels"], external_data=False, verbose=False, **options)
