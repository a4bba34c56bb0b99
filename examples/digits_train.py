"""Train the demo's CNN on scikit-learn's 8x8 digits and write digits.onnx. Needs torch and onnxscript."""

import onnx
import torch
from digits import MODEL, split_digits
from torch import nn

EPOCHS = 30
BATCH = 32


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    network = nn.Sequential(
        block(1, 16),
        block(16, 32),
        nn.MaxPool2d(2),
        block(32, 48),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(48 * 2 * 2, 10),
    )
    optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return nn.Sequential(network, nn.Softmax(dim=1)).eval()


def export(network: nn.Module, example: torch.Tensor) -> None:
    program = torch.onnx.export(
        network,
        (example,),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_shapes=[{0: "batch"}],
        verbose=False,
    )
    model = program.model_proto
    graph = model.graph
    # The exporter's notes hold stack traces, with paths of the machine that it ran on.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    onnx.save(model, MODEL)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    (images, labels), _ = split_digits()
    export(train(torch.from_numpy(images), torch.from_numpy(labels)), torch.from_numpy(images[:2]))
    print(f"Wrote {MODEL.name}: {MODEL.stat().st_size // 1000} KB")
