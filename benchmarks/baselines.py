"""The same models and schedules in ordinary PyTorch.

plain: fp32, eager, a loop over experts, a PIL DataLoader, and the test set embedded again in every session.
stock: that with bf16 autocast and torch.compile.

python -m benchmarks.baselines plain|stock FOLDER SPEC runs a whole benchmark; SPEC is a `Spec` as JSON.
"""

import copy
import json
import os
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Rows = list[tuple[Path, int]]


@dataclass
class Spec:
    backbone: str
    size: int
    base_classes: int = 11
    ways: int = 2
    epochs: int = 10  # 0: a frozen backbone under class means
    batch_size: int = 128
    pretrained: bool = True


class Files(Dataset[tuple[Tensor, int]]):
    def __init__(self, rows: Rows, size: int, training: bool) -> None:
        crop = [transforms.RandomResizedCrop(size, (0.5, 1)), transforms.RandomHorizontalFlip()]
        steps = crop if training else [transforms.Resize((size, size))]
        self.rows, self.transform = (
            rows,
            transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(0.45, 0.225)]),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        path, label = self.rows[index]
        return self.transform(Image.open(path).convert("RGB")), label


class Experts(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, width)) for _ in range(2)
        )
        self.router = nn.Linear(width, 2)
        for expert in self.experts:
            nn.init.zeros_(expert[2].weight)

    def grow(self) -> None:
        new = copy.deepcopy(self.experts[0])
        new.load_state_dict(
            {key: torch.stack([e.state_dict()[key] for e in self.experts]).mean(0) for key in new.state_dict()}
        )
        self.experts.append(new)
        for name, rows in list(self.router.named_parameters()):
            setattr(self.router, name, nn.Parameter(torch.cat([rows, rows.mean(0, keepdim=True)]).detach()))

    def forward(self, x: Tensor) -> Tensor:
        weights = self.router(x[:, 0]).softmax(-1)
        return 0.1 * sum(weights[:, index, None, None] * expert(x) for index, expert in enumerate(self.experts))


class DemVit(nn.Module):
    def __init__(self, net: Any, text_width: int) -> None:
        super().__init__()
        width = net.num_features
        self.net, self.layers = net, nn.ModuleList(Experts(width) for _ in net.blocks)
        self.token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.to_text = nn.Identity() if width == text_width else nn.Linear(width, text_width, bias=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        x = self.net._pos_embed(self.net.patch_embed(images))
        x = torch.cat([x[:, :1], self.token.expand(len(x), -1, -1), x[:, 1:]], 1)
        for block, experts in zip(self.net.blocks, self.layers, strict=True):
            x = x + block.ls1(block.attn(block.norm1(x)))
            x = x + block.ls2(block.mlp(block.norm2(x))) + experts(x)
        x = self.net.norm(x)
        return x[:, 0], self.to_text(x[:, 1])


class Learner:
    def __init__(self, kind: str, spec: Spec, text: Tensor) -> None:
        net = timm.create_model(spec.backbone, pretrained=spec.pretrained, num_classes=0, img_size=spec.size)
        self.spec, self.stock, self.text = spec, kind == "stock", text.to(DEVICE)
        self.model = (DemVit(net.requires_grad_(False), text.shape[1]) if spec.epochs else net).to(DEVICE)
        self.run = torch.compile(self.model) if self.stock else self.model
        self.prototypes = 0.02 * torch.randn(len(text), net.num_features, device=DEVICE)

    def batches(self, rows: Rows, training: bool) -> Iterator[tuple[Tensor, Tensor]]:
        workers = min(8, os.cpu_count() or 1)
        loader = DataLoader(
            Files(rows, self.spec.size, training),
            self.spec.batch_size,
            training,
            num_workers=workers,
            pin_memory=DEVICE == "cuda",
        )
        return ((images.to(DEVICE, non_blocking=True), labels.to(DEVICE)) for images, labels in loader)

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.stock):
            output = self.run(images)
        return (output[0].float(), output[1].float()) if self.spec.epochs else (output.float(), self.text[:1])

    def logits(self, visual: Tensor, semantic: Tensor, rows: Tensor) -> Tensor:
        return 16 * (
            F.normalize(visual) @ F.normalize(rows).T
            + 0.5 * F.normalize(semantic) @ F.normalize(self.text[: len(rows)]).T
        )

    def train(self, rows: Rows, classes: int, epochs: int, lr: float) -> None:
        head = nn.Parameter(self.prototypes[:classes].clone())
        optimizer = torch.optim.Adam([head, *(p for p in self.model.parameters() if p.requires_grad)], lr)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
        for _ in range(epochs):
            for images, labels in self.batches(rows, True):
                visual, semantic = self.features(images)
                alignment = F.kl_div(
                    (semantic / 2).log_softmax(1), (self.text[labels] / 2).softmax(1), reduction="batchmean"
                )
                loss = F.cross_entropy(self.logits(visual, semantic, head), labels) + 0.75 * 4 * alignment
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            schedule.step()

    @torch.no_grad()
    def remember(self, rows: Rows) -> None:
        self.prototypes[sorted({label for _, label in rows})] = 0
        for images, labels in self.batches(rows, False):
            self.prototypes.index_add_(0, labels, self.features(images)[0])

    @torch.no_grad()
    def accuracy(self, rows: Rows, classes: int) -> float:
        right = sum(
            (self.logits(*self.features(images), self.prototypes[:classes]).argmax(1) == labels).sum()
            for images, labels in self.batches(rows, False)
        )
        return 100 * float(right) / len(rows)


def _text(names: list[str]) -> Tensor:
    from transformers import AutoModel, AutoTokenizer

    bert = "google-bert/bert-base-uncased"
    tokens = AutoTokenizer.from_pretrained(bert)(
        [f"a remote sensing image of a {name}" for name in names], padding=True, return_tensors="pt"
    )
    return AutoModel.from_pretrained(bert)(**tokens).pooler_output.detach()


def run_benchmark(kind: str, data: Path, spec: Spec) -> list[float]:
    folders = sorted(path for path in data.iterdir() if path.is_dir())
    learner = Learner(kind, spec, _text([f.name for f in folders]) if spec.epochs else torch.zeros(len(folders), 1))
    bounds = [0, *range(spec.base_classes, len(folders) + 1, spec.ways)]
    tests: Rows = []
    accuracies = []
    for session, classes in enumerate(bounds[1:]):
        train: Rows = []
        for label in range(bounds[session], classes):
            rows = [(path, label) for path in sorted(folders[label].iterdir())]
            random.Random(label).shuffle(rows)
            tests += rows[: len(rows) // 5]
            train += rows[len(rows) // 5 :][: 5 if session else None]
        if spec.epochs and session:
            for layer in learner.model.layers if session % 2 else ():
                layer.grow()
            learner.remember(train)
        if spec.epochs:
            learner.train(train, classes, *((3, 1e-4) if session else (spec.epochs, 1e-2)))
        learner.remember(train)
        accuracies.append(learner.accuracy(tests, classes))
    return accuracies


if __name__ == "__main__":
    print(json.dumps(run_benchmark(sys.argv[1], Path(sys.argv[2]), Spec(**json.loads(sys.argv[3])))))
