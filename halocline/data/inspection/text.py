"""Format an inspection as text, and its boxes as CSV."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TextIO

from rich.cells import cell_len
from tabulate import tabulate

from halocline.data.inspection.inspection import Inspection
from halocline.io.spreadsheet import CsvWriter

_MAX_LINE_WIDTH = 120
_EXAMPLE_COUNT = 3


def format_findings(findings: Mapping[str, Any]) -> Iterator[str]:
    """Yield the text form of the result of `summarise_inspection`. Each item is one or more lines."""
    yield (
        f"{findings['root']}: {findings['images']:,} images ({findings['labelled']:,} labelled), "
        f"{findings['boxes']:,} boxes"
    )
    image_sizes = [f"{size.replace('x', '×')} ({count:,})" for size, count in findings["image_sizes"].items()]
    yield f"Image sizes: {join_truncated(image_sizes, _EXAMPLE_COUNT)}\n"
    domains = findings["domains"]
    count_keys = ["images", "labelled", "boxes"]
    rows = [
        [name, " ".join(domain["roles"]), domain["kind"], *(domain[key] for key in count_keys)]
        for name, domain in domains.items()
    ]
    yield from _format_table(["domain", "role", "kind", *count_keys], rows)
    if findings["boxes"]:
        if len(domains) > 1:
            rows = [[name, *domain["classes"].values()] for name, domain in domains.items() if domain["labelled"]]
            yield from _format_table(["boxes in", *findings["classes"]], rows)
        box_sizes = findings["box_sizes"]
        rows = [
            [name, findings["classes"][name], *map(round, percentiles.values())]
            for name, percentiles in box_sizes["sides"].items()
        ]
        yield from _format_table(["class", "boxes", "shortest side", "10%", "median", "90%", "longest"], rows)
        yield (
            f"A side is the square root of the area, in pixels: {box_sizes['small']:,} boxes are under 32, "
            f"{box_sizes['medium']:,} under 96 and {box_sizes['large']:,} larger.\n"
        )
    yield from _format_problems(findings["problems"])
    yield from _format_duplicates(findings["duplicates"], domains)


def join_truncated(names: Sequence[str], limit: int) -> str:
    """Join the first `limit` of `names` with commas, and count the others."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def write_boxes(inspection: Inspection, file: TextIO) -> None:
    """Write one CSV row per box, with coordinates rounded to four decimals."""
    paths = inspection.domain_images.path.tolist()
    writer = CsvWriter(file, ["image", "class", "x1", "y1", "x2", "y2"], line_terminator="\n")
    for image, label, *edges in inspection.boxes[["image", "label", "x1", "y1", "x2", "y2"]].itertuples(index=False):
        coordinates = (f"{round(edge, 4) + 0:.10g}" for edge in edges)  # adding 0 turns -0.0 into 0.0
        writer.write_row([paths[image], inspection.classes[label], *coordinates])


def _format_table(header: Sequence[str], rows: Sequence[Sequence[str | int]]) -> Iterator[str]:
    """Yield the table with integers right-aligned, as several tables with the same first column if it is too wide."""
    if not rows:
        return
    cells = [[f"{value:,}" if isinstance(value, int) else value for value in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*cells, strict=True)]
    pages = [[0, 1]]
    for column in range(2, len(header)):
        if sum(widths[index] for index in [*pages[-1], column]) > _MAX_LINE_WIDTH:
            pages.append([0])
        pages[-1].append(column)
    for page in pages:
        alignments = ["right" if isinstance(rows[0][index], int) else "left" for index in page]
        page_cells = [[row[index] for index in page] for row in cells]
        # Without disable_numparse, a domain named 2024.10 would be printed as 2024.1.
        yield tabulate(page_cells, tablefmt="plain", colalign=alignments, disable_numparse=True) + "\n"


def _format_problems(problems: Sequence[Mapping[str, str]]) -> Iterator[str]:
    groups = defaultdict(list)
    for problem in problems:
        groups[problem["action"], problem["fix"]].append(problem)
    yield f"Problems: {len(problems):,}" if problems else "No problems."
    for (action, fix), group in groups.items():
        yield f"  {action} ({len(group):,}). Fix: {fix}."
        yield from (f"    {problem['file']}: {problem['problem']}" for problem in group)


def _format_duplicates(leaks: Sequence[Mapping[str, Any]], domains: Mapping[str, Any]) -> Iterator[str]:
    if not leaks:
        if len(domains) > 1:
            yield "\nNo duplicates or near-duplicates between training and held-out images."
        return
    yield "\nDuplicates and near-duplicates, which inflate a score where one side is trained on (--json lists all):"
    groups = defaultdict(list)
    for leak in leaks:
        groups[leak["domain"], leak["twin_domain"]].append(leak)
    for (domain, twin_domain), group in groups.items():
        exact_count = sum(leak["exact"] for leak in group)
        if domain == twin_domain:
            twin_domain = f"{domain} itself, which has the roles {' and '.join(domains[domain]['roles'])}"
        yield (
            f"  {len(group):,} of the {domains[domain]['images']:,} images of {domain} have one in {twin_domain} "
            f"({exact_count:,} with the same bytes)"
        )
        for leak in sorted(group, key=lambda leak: (not leak["exact"], -leak["similarity"]))[:_EXAMPLE_COUNT]:
            yield f"    {leak['image']} {'=' if leak['exact'] else '~'} {leak['twin']}"
