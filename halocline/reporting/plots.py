"""The report's charts as PNG bytes.

Class and domain names are not rendered into charts. The page lists them in HTML legends, which support any script.
"""

from collections.abc import Mapping, Sequence
from io import BytesIO

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure

from halocline.evaluation.coco import IOU_THRESHOLDS, RECALL_LEVELS
from halocline.evaluation.count_error import THRESHOLDS

# The ten saturated colours of tab20, followed by its ten light ones.
PALETTE = [to_hex(colormaps["tab20"](index)) for index in [*range(0, 20, 2), *range(1, 20, 2)]]


def get_colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def plot_curves(losses: pd.DataFrame, discriminator: pd.DataFrame, validation: pd.DataFrame) -> bytes:
    """Plot each non-empty table's columns against its `step`. `dvc plots` cannot render them without a network."""
    candidates = [(losses, "Loss"), (validation, "Validation mAP50"), (discriminator, "Discriminator accuracy (%)")]
    titled_tables = [(table, title) for table, title in candidates if len(table)]
    figure, panels = _create_panels(len(titled_tables))
    for axes, (table, title) in zip(panels, titled_tables, strict=True):
        values = table.drop(columns="step")
        for index, name in enumerate(values):
            axes.plot(table["step"], table[name], label=name, color=get_colour(index), marker=".", markersize=3)
        axes.set(title=title, xlabel="step")
        if table is losses and (values < 0).any(axis=None):  # a log scale omits negative values
            axes.set_yscale("symlog", linthresh=0.01)
        elif table is losses:
            axes.set_yscale("log")
        if len(values.columns) > 1:
            axes.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return _encode_png(figure)


def plot_pseudo_labels(steps: pd.Series, counts: np.ndarray) -> bytes:
    """Plot the (steps, classes) `counts` of pseudo-labels per image."""
    figure, (axes,) = _create_panels(1)
    for label, column in enumerate(counts.T):
        axes.plot(steps, column, color=get_colour(label), marker=".", markersize=3)
    axes.set(title="Pseudo-labels per image", xlabel="step", ylim=(0, None))
    return _encode_png(figure)


def plot_precision(precision_by_label: Mapping[int, np.ndarray]) -> bytes:
    """Plot precision against recall at IoU 0.5, and AP against IoU, from (IOU_THRESHOLDS, RECALL_LEVELS) arrays."""
    figure, (left, right) = _create_panels(2)
    lines = [(precision, get_colour(label), 1.2) for label, precision in precision_by_label.items()]
    if len(lines) > 1:
        lines.append((np.mean(list(precision_by_label.values()), axis=0), "black", 2.5))
    for precision, colour, line_width in lines:
        left.plot(100 * RECALL_LEVELS, 100 * precision[0], color=colour, linewidth=line_width)
        right.plot(IOU_THRESHOLDS, 100 * precision.mean(axis=1), color=colour, linewidth=line_width)
    left.set(title="Precision against recall, at IoU 0.5", xlabel="recall (%)", ylabel="precision (%)", xlim=(0, 100))
    right.set(title="AP against IoU", xlabel="IoU threshold", ylabel="AP (%)", xlim=(0.5, 0.95))
    for axes in (left, right):
        axes.set_ylim(0, 102)
    return _encode_png(figure)


def plot_count_bias(biases: Sequence[np.ndarray], threshold: float) -> bytes:
    figure, (axes,) = _create_panels(1)
    draw_count_bias(axes, biases, threshold)
    return _encode_png(figure)


def draw_count_bias(axes: Axes, biases: Sequence[np.ndarray], threshold: float) -> None:
    """Draw a line for each of `biases`, which have a fraction for each of THRESHOLDS, and then one at `threshold`."""
    for index, bias in enumerate(biases):
        axes.plot(THRESHOLDS, 100 * bias, color=get_colour(index))
    axes.axvline(threshold, color="black", linestyle=":")
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(xlabel="score threshold", ylabel="count bias (%)", xlim=(0, 1), ylim=(-105, 200))


def plot_soft_labels(labels: np.ndarray, domain_indices: np.ndarray) -> bytes:
    """Plot (images, base domains) `labels` as a heat map, beside a strip coloured by each image's domain.

    Base domains are grouped by the training domain that gives them the highest mean probability.
    """
    domain_means = np.array([labels[domain_indices == index].mean(axis=0) for index in np.unique(domain_indices)])
    column_order = np.lexsort((-domain_means.max(axis=0), domain_means.argmax(axis=0)))
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    strip, axes = figure.subplots(1, 2, width_ratios=[1, 50])
    strip.imshow([[to_rgb(get_colour(index))] for index in domain_indices], aspect="auto", interpolation="nearest")
    strip.set(xticks=[], yticks=[], ylabel="training images")
    colour_limit = np.median(labels.max(axis=1))
    heat_map = axes.imshow(
        labels[:, column_order], aspect="auto", interpolation="nearest", cmap="Blues", vmin=0, vmax=colour_limit
    )
    axes.set(xticks=[], yticks=[], xlabel=f"the {labels.shape[1]} base domains")
    figure.colorbar(heat_map, label="probability", extend="max")
    return _encode_png(figure)


def plot_embedding(vectors: np.ndarray, domain_indices: np.ndarray, is_target: np.ndarray) -> bytes:
    """Plot the t-SNE of (N, D) `vectors`, N >= 4, coloured by domain. Target images are triangles."""
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(vectors) - 1) / 3)
    points = TSNE(perplexity=perplexity, method="exact", init="random", random_state=0).fit_transform(vectors)
    figure, (axes,) = _create_panels(1, height=4.8)
    for mask, marker, edge_colour in ((~is_target, "o", "none"), (is_target, "^", "black")):
        colours = [get_colour(index) for index in domain_indices[mask]]
        x, y = points[mask].T
        axes.scatter(x, y, c=colours, marker=marker, s=30, edgecolors=edge_colour, linewidths=0.5)
    axes.set(xticks=[], yticks=[])
    return _encode_png(figure)


def plot_attention(images: Sequence[np.ndarray], attention_maps: Sequence[np.ndarray]) -> bytes:
    """Plot each (H, W, 3) image above its attention map. All maps share one colour scale."""
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    grid = figure.subplots(2, len(images), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    minimum = min(attention.min() for attention in attention_maps)
    maximum = max(attention.max() for attention in attention_maps)
    for (image_axes, map_axes), image, attention in zip(grid.T, images, attention_maps, strict=True):
        extent = image_axes.imshow(image).get_extent()
        heat_map = map_axes.imshow(attention, cmap="inferno", vmin=minimum, vmax=maximum, extent=extent)
    figure.colorbar(heat_map, ax=grid, label="attention", format="%.4g")
    return _encode_png(figure)


def _create_panels(panel_count: int, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(max(6.5, 5.2 * panel_count), height), layout="constrained")
    panels = list(figure.subplots(1, panel_count, squeeze=False)[0])
    for axes in panels:
        axes.grid(alpha=0.3)
    return figure, panels


def _encode_png(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()
