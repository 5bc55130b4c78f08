"""A close look at one run's last model: its mistakes, its features and its routing."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.metrics import confusion_matrix, roc_auc_score

from fscil.catalogue.contents import read_catalogue
from fscil.catalogue.images import Images
from fscil.catalogue.migration import upgraded
from fscil.engine import Engine
from fscil.heads.memory import rank_in_class
from fscil.imagery.decoding import Pixels
from fscil.layers.experts import ExpertLayer
from fscil.methods import Method
from fscil.report.study import Run
from fscil.session.state import restore
from fscil.store.blobs import Blobs
from fscil.store.tables import read_rows

_SAMPLE = 1500
_ROUTED_PER_CLASS = 4
_WORST, _TILES = 6, 6


class Weakness(NamedTuple):
    """A class's accuracy, what it is most often taken for, and misjudged images with their answers."""

    name: str
    accuracy: float
    taken_for: list[tuple[str, int]]
    tiles: list[tuple[Pixels, str]]


class Detail:
    """Needs held-out images. What takes the model's features is worked out on an even sample of them."""

    def __init__(self, run: Run) -> None:
        commit = upgraded(run.log, run.last)
        self._run, self._blobs, self.model = run, Blobs(run.log.store), commit.learned()
        self._engine = Engine(commit.config.engine)
        images, answers = read_catalogue(self._blobs, commit).images, read_rows(self._blobs, self.model.answers)
        self._tests = Images.of(self._blobs, (images[id_] for id_, _, _ in answers), self.model.imagery)
        positions = {number: row for row, number in enumerate(self.model.numbers)}
        self.labels = np.array([positions[label] for _, label, _ in answers])
        self._predicted = np.array([positions[predicted] for _, _, predicted in answers])
        self._rank = rank_in_class(torch.from_numpy(self.labels))
        self._sample = self._rank < max(3, _SAMPLE // len(positions))
        self._method = restore(run.last.config, self.model, self._blobs, self._engine.device)

    def confusion(self) -> NDArray[Any]:
        """Counts, by true class and answer."""
        return confusion_matrix(self.labels, self._predicted, labels=range(len(self.model.classes)))

    def weaknesses(self) -> list[Weakness]:
        names, wrong = self.model.classes, self.labels != self._predicted
        errors = np.bincount(self.labels, wrong) / np.bincount(self.labels).clip(min=1)
        found = []
        for label in np.argsort(-errors, kind="stable")[: min(_WORST, int(np.count_nonzero(errors)))]:
            rows = np.flatnonzero(wrong & (self.labels == label))
            answers = [names[index] for index in self._predicted[rows]]
            tiles = [(self._tests.read([row])[0], answer) for row, answer in zip(rows[:_TILES], answers, strict=False)]
            found.append(Weakness(names[label], 100 * (1 - errors[label]), Counter(answers).most_common(3), tiles))
        return found

    def projection(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """t-SNE coordinates of the pooled features, and their classes."""
        features = self._features(self._method)[:, : self._method.backbone.width]
        if len(features) < 5:
            return None
        unit = torch.nn.functional.normalize(features, dim=1).cpu().numpy()
        reduced = PCA(min(50, *unit.shape), random_state=0).fit_transform(unit)
        tsne = TSNE(perplexity=min(30, (len(unit) - 1) / 3), max_iter=500, random_state=0)
        return tsne.fit_transform(reduced), self.labels[self._sample.numpy()]

    @torch.no_grad()
    def expert_use(self) -> dict[str, NDArray[Any]]:
        """For each expert layer, (classes, experts) mean routing weights."""
        layers = {name: m for name, m in self._method.named_modules() if isinstance(m, ExpertLayer) and m.count}
        seen: dict[ExpertLayer, list[torch.Tensor]] = {}
        hooks = [
            layer.register_forward_pre_hook(
                lambda m, inputs: seen.setdefault(m, []).append(m.weights(inputs[1]).float())
            )
            for layer in layers.values()
        ]
        use: dict[str, NDArray[Any]] = {}
        features, sampled = self._features(self._method), self.labels[self._sample.numpy()]
        routed = [replace(encoder, views=("upright",)) for encoder in self._method.encoders() if encoder.adapter]
        for label in np.unique(self.labels) if layers else ():
            pixels = self._tests.read(np.flatnonzero(self.labels == label)[:_ROUTED_PER_CLASS])
            seen.clear()
            for encoder in routed:
                self._engine.encode(encoder, pixels, torch.arange(len(pixels)))
            self._method.classify(features[torch.from_numpy(sampled == label)])
            for name, layer in layers.items():
                if layer in seen:
                    table = use.setdefault(
                        name.rpartition(".")[2], np.full((len(self.model.classes), layer.count), np.nan)
                    )
                    table[label] = torch.cat(seen[layer]).mean(0).cpu().numpy()
        for hook in hooks:
            hook.remove()
        return use

    @torch.no_grad()
    def unknown_detection(self) -> dict[str, float] | None:
        """How the base model tells its own classes from those that it had not learned yet. Percent."""
        later = self.labels[self._sample.numpy()] >= self.model.base_classes
        base = self._run.commits[0]
        is_comparable = base.learned().numbers == self.model.numbers[: self.model.base_classes]  # unless edited since
        if later.all() or not later.any() or not is_comparable or base.version in self._run.log.pruned():
            return None
        method = restore(base.config, base.learned(), self._blobs, self._engine.device)
        familiarity = method.answer(self._features(method)).familiarity.cpu().numpy()
        return {
            "auroc": 100 * float(roc_auc_score(later, -familiarity)),
            "unknown_flagged": 100 * float((familiarity[later] < 0).mean()),
            "known_flagged": 100 * float((familiarity[~later] < 0).mean()),
        }

    def _features(self, method: Method) -> torch.Tensor:
        return method.embed(self._tests, self._engine, self._sample.nonzero()[:, 0])
