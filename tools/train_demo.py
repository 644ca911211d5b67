"""Train the model that `mir demo` shows, and write it to mir/demo/ with some held-out samples.

    pip install torch==2.13.0 onnxscript scikit-learn
    python tools/train_demo.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak
(1998), from the UCI Machine Learning Repository, under CC BY 4.0: 1,797 labelled images of 8x8 pixels.
"""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

DEMO = Path(__file__).resolve().parents[1] / "mir" / "demo"
CREDIT = (
    "Trained on 'Optical Recognition of Handwritten Digits' "
    "(E. Alpaydin and C. Kaynak, UCI Machine Learning Repository, CC BY 4.0)."
)
EPOCHS = 60
BATCH_SIZE = 32
KEPT_SAMPLES = 100


def make_network() -> nn.Sequential:
    layers = OrderedDict(
        conv1=nn.Conv2d(1, 16, 3, padding=1),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(16, 32, 3, padding=1),
        relu2=nn.ReLU(),
        pool2=nn.AvgPool2d(3, stride=2, padding=1, count_include_pad=False),
        flatten=nn.Flatten(),
        classify=nn.Linear(32 * 2 * 2, 10),
        softmax=nn.Softmax(dim=1),
    )
    return nn.Sequential(layers)


def train(network: nn.Sequential, images: torch.Tensor, labels: torch.Tensor) -> None:
    logits_of = network[:-1]
    optimizer = torch.optim.AdamW(network.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits_of(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()


def export(network: nn.Sequential, example: torch.Tensor) -> onnx.ModelProto:
    """Export with a dynamic batch, naming each node and tensor after its layer."""
    program = torch.onnx.export(
        network,
        (example,),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_shapes=({0: "N"},),
        opset_version=18,
        verbose=False,
    )
    graph = program.model.graph
    for node, (layer, _) in zip(graph, network.named_children(), strict=True):
        node.metadata_props.clear()  # Stack traces, which hold the paths of whoever ran this.
        node.name = layer
        if node.outputs[0] not in graph.outputs:
            node.outputs[0].name = f"{layer}_out"
    graph.name = "digits"
    graph.metadata_props.clear()
    program.model.doc_string = CREDIT
    return program.model_proto


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.2, stratify=digits.target, random_state=0
    )
    network = make_network()
    train(network, torch.from_numpy(train_images), torch.from_numpy(train_labels))

    probabilities = network.eval()(torch.from_numpy(test_images)).detach().numpy()
    correct = (probabilities.argmax(axis=1) == test_labels).sum()
    print(f"{correct} of {len(test_labels)} held-out digits are recognised")

    onnx.save(export(network, torch.from_numpy(test_images)), DEMO / "digits.onnx")
    np.savez_compressed(
        DEMO / "samples.npz", images=test_images[:KEPT_SAMPLES], labels=test_labels[:KEPT_SAMPLES]
    )


if __name__ == "__main__":
    main()
