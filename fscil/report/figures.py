"""The report's figures. Draw and save them inside `style()`."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from fscil.report.study import Study
from fscil.report.table import Estimate, curve

_NAMED_CLASSES = 50  # above this, axes show class numbers
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a class name must not start a formula
    "svg.fonttype": "none",  # keep text as text, so that the browser can draw any script
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "savefig.dpi": 160,
}


@contextmanager
def style() -> Iterator[None]:
    """Apply the report's Matplotlib settings, and silence warnings about characters that the font lacks."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def accuracy(study: Study) -> Figure:
    """Each variant's accuracy per session, with its 95% interval over seeds, and published results in grey."""
    figure, axes = _session_axes(len(study.variants) + len(study.published()))
    for name, runs in study.variants.items():
        _band(axes, curve(runs.values(), "accuracy"), name)
    published = reversed(study.published().items())
    for (name, row), dashes in zip(published, ("--", "-.", ":", (0, (1, 4))), strict=False):
        axes.plot(row["sessions"], linestyle=dashes, color="0.35", linewidth=1, label=name)
    return _with_legend(figure, axes)


def base_and_novel(study: Study) -> Figure:
    """Each variant's accuracy per session, separately for the base classes and for those added later."""
    figure, axes = _session_axes(len(study.variants))
    for name, runs in study.variants.items():
        colour = _band(axes, curve(runs.values(), "base_accuracy"), name)
        _band(axes, curve(runs.values(), "novel_accuracy"), None, color=colour, linestyle="--")
    axes.set_title("Solid: base classes. Dashed: classes learned from a few images.", loc="left", fontsize=9)
    return _with_legend(figure, axes)


def confusion(counts: NDArray[Any], names: Sequence[str], base_classes: int) -> Figure:
    """The confusion matrix, with lines that mark off the first `base_classes` classes.

    `counts` is (classes, classes), with a row for each true class and a column for each answer.
    """
    side = 9 if len(names) > 25 else 7
    figure = Figure((side + 1, side))
    axes = figure.subplots()
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    # Colours follow the square root of the share, so that rare mistakes are visible beside the diagonal.
    image = axes.imshow(shares, cmap="Blues", norm=matplotlib.colors.PowerNorm(0.5, 0, 100), interpolation="none")
    figure.colorbar(image, shrink=0.6, label="Share of the true class (%)")
    if base_classes < len(names):
        for line in (axes.axhline, axes.axvline):
            line(base_classes - 0.5, color="0.5", linewidth=0.6)
    _name_classes(axes.xaxis, names, rotation=90)
    _name_classes(axes.yaxis, names)
    axes.set(xlabel="Answer", ylabel="True class")
    return figure


def features(points: NDArray[Any], labels: NDArray[Any], names: Sequence[str], base_classes: int) -> Figure:
    """A scatter plot of images' features projected to `points`, (n, 2), coloured by their `labels`, (n,)."""
    figure = Figure((8, 6.5))
    axes = figure.subplots()
    colours = matplotlib.colormaps["tab20"](labels % 20)
    for chosen, marker in ((labels < base_classes, "o"), (labels >= base_classes, "^")):
        axes.scatter(points[chosen, 0], points[chosen, 1], c=colours[chosen], marker=marker, s=14, linewidths=0)
    if len(names) <= _NAMED_CLASSES:
        for label in np.unique(labels):
            middle = np.median(points[labels == label], 0)
            axes.annotate(_short(names[label]), tuple(middle), ha="center", fontsize=7)
    axes.set_title("Circles: base classes. Triangles: classes learned from a few images.", loc="left", fontsize=9)
    axes.set_axis_off()
    return figure


def experts(use: Mapping[str, NDArray[Any]], names: Sequence[str]) -> Figure:
    """A heat map of how much each class uses each expert.

    `use` maps the name of each expert layer to its mean routing weights, (classes, experts).
    """
    figure = Figure((9, min(9, 1.5 + 0.17 * len(names))))
    axes = figure.subplots()
    image = axes.imshow(np.hstack(list(use.values())), aspect="auto", vmin=0, vmax=1, interpolation="none")
    figure.colorbar(image, shrink=0.6, label="Mean routing weight")
    counts = np.array([table.shape[1] for table in use.values()])
    for edge in counts.cumsum()[:-1]:
        axes.axvline(edge - 0.5, color="white", linewidth=2)
    axes.set_xticks(counts.cumsum() - counts / 2 - 0.5, list(use))
    axes.set_xlabel("Expert layer, with one column for each of its experts")
    _name_classes(axes.yaxis, names)
    return figure


def _session_axes(lines: int) -> tuple[Figure, Any]:
    figure = Figure((8, 3.6 + 0.1 * lines))
    axes = figure.subplots()
    axes.set(xlabel="Session", ylabel="Accuracy (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(axis="y", color="0.92")
    return figure, axes


def _band(axes: Any, points: Sequence[Estimate], name: str | None, **look: Any) -> str:
    """Plot the means of `points` as a line with their intervals shaded, and return the line's colour."""
    mean, interval = np.array(points, float).T
    # The zero-width space keeps a name that starts with an underscore in the legend; Matplotlib would drop it.
    label = name and f"\u200b{_short(name, 60)}"
    (line,) = axes.plot(mean, marker="o" if len(points) < 25 else None, markersize=3, label=label, **look)
    low, high = (mean - interval).clip(0, 100), (mean + interval).clip(0, 100)
    axes.fill_between(range(len(points)), low, high, color=line.get_color(), alpha=0.12, linewidth=0)
    return line.get_color()


def _with_legend(figure: Figure, axes: Any) -> Figure:
    longest = max(map(len, axes.get_legend_handles_labels()[1]))
    columns = 125 // (longest + 6)  # about 125 characters fit across, and each entry's line sample takes about 6
    figure.legend(loc="outside lower center", ncols=max(1, min(4, columns)), fontsize=8)
    return figure


def _name_classes(axis: Any, names: Sequence[str], **look: Any) -> None:
    if len(names) <= _NAMED_CLASSES:
        axis.set_ticks(range(len(names)), [_short(name) for name in names], fontsize=7, **look)


def _short(name: str, most: int = 28) -> str:
    name = "".join(filter(str.isprintable, name))
    return name if len(name) <= most else f"{name[: most - 1]}…"
