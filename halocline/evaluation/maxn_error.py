"""The error of a deployments.csv against the MaxN of EventMeasure points, per deployment and species."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from halocline.data.classes import normalise_class_name
from halocline.errors import HaloclineError
from halocline.formats.csv_rows import read_rows
from halocline.formats.eventmeasure import TAXON_COLUMNS, parse_count, read_points
from halocline.formats.file_index import FileIndex, normalise_name

ALL_TAXA = "*"
_HEADINGS = {"deployment", "class", "maxn"}


def score_maxn(
    points_path: Path, deployments_path: Path, taxon_by_class: Mapping[str, str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the errors and a note on each omission. docs/evaluation.md lists the keys.

    `taxon_by_class` gives the taxon of a class whose name is not one, or ALL_TAXA.
    """
    points = read_points(FileIndex.for_file(points_path), points_path.name)
    counts = _read_deployments(deployments_path)
    notes: list[str] = []
    try:
        counts = _pair_deployments(points, counts, notes)
        _check_video_coverage(points, counts, notes)
        predicted = counts.groupby(["opcode", "class"], sort=False)["maxn"].max()
        opcodes = counts["opcode"].unique()
        animals = _select_animals(points, notes)
        masks = _pair_classes(animals, counts["class"].unique(), taxon_by_class, opcodes, notes)
    except HaloclineError as error:
        raise HaloclineError(f"{deployments_path}: {error}") from None

    tables = []
    for name, mask in masks.items():
        frame_counts = animals[mask].groupby(["deployment", "video", "frame"])["count"].sum()
        expected = frame_counts.groupby("deployment").max().reindex(opcodes, fill_value=0)
        tables.append(pd.DataFrame({"deployment": opcodes, "class": name, "true_maxn": expected.to_numpy(int)}))
    table = pd.concat(tables).sort_values("deployment", kind="stable")
    table["maxn"] = predicted.reindex(pd.MultiIndex.from_frame(table[["deployment", "class"]])).fillna(0).to_numpy(int)
    table["error"] = table["maxn"] - table["true_maxn"]
    # Pairs where both counts are 0 would make the overall mean fall as the species list grows.
    occurrences = table[(table["maxn"] > 0) | (table["true_maxn"] > 0)]
    return {
        **_summarise_errors(occurrences),
        "deployments": len(opcodes),
        "classes": {name: _summarise_errors(rows) for name, rows in table.groupby("class")},
        "rows": occurrences.to_dict("records"),
    }, notes


def _summarise_errors(table: pd.DataFrame) -> dict[str, float]:
    row_count = max(1, len(table))
    return {
        "true_maxn": int(table["true_maxn"].sum()),
        "maxn": int(table["maxn"].sum()),
        "mean_absolute_error": round(int(table["error"].abs().sum()) / row_count, 3),
        "bias": round(int(table["error"].sum()) / row_count, 3),
    }


def _read_deployments(path: Path) -> pd.DataFrame:
    """Return `deployment`, `class`, `maxn` and `complete`, which is false if footage is missing or unreadable."""
    index = FileIndex.for_file(path)
    header, rows = read_rows(index, path.name, lambda header: set(header) >= _HEADINGS)
    if not rows:
        cause = "has no row" if header else "has no header with the columns deployment, class and maxn"
        raise index.build_error(path.name, cause, "Give the deployments.csv that `halocline predict` writes for videos")
    records: dict[tuple[str, str], tuple[int, bool]] = {}
    spellings: dict[str, str] = {}
    for line, row in rows:
        if not (row["deployment"] and row["class"]):
            raise index.build_error(
                path.name, f"line {line} has no deployment or no class", "Complete or remove the row"
            )
        maxn = parse_count(index, path.name, line, "maxn", row["maxn"] or "0")
        record = maxn, bool(row["maxn"]) and row.get("complete", "").lower() not in ("0", "0.0", "false")
        class_name = spellings.setdefault(normalise_class_name(row["class"]), row["class"])
        if records.setdefault((row["deployment"], class_name), record) != record:
            cause = f"line {line} gives a second MaxN for {row['class']!r} in {row['deployment']!r}"
            raise index.build_error(path.name, cause, "Keep one row per deployment and class")
    return pd.DataFrame(
        [(*key, *record) for key, record in records.items()], columns=["deployment", "class", "maxn", "complete"]
    )


def _pair_deployments(points: pd.DataFrame, counts: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Return the rows of `counts` that can be compared, with the `opcode` of their deployment.

    A deployment belongs to the OpCode that is its name or one of its directories, or else to the OpCode that has a
    video of its name.
    """
    opcode_by_key = {normalise_name(opcode): opcode for opcode in points["deployment"].unique()}
    opcodes_by_video = defaultdict(set)
    for opcode, video in points[["deployment", "video"]].drop_duplicates().itertuples(index=False):
        for key in _list_video_keys(video):
            opcodes_by_video[key].add(opcode)
    fix = "Name each deployment by its OpCode, with `halocline count --deployments`."

    def find_opcode(deployment: str) -> str | None:
        path = PureWindowsPath(normalise_name(deployment))
        for key in (normalise_name(deployment), *reversed(path.parts)):
            if key in opcode_by_key:
                return opcode_by_key[key]
        candidates = sorted(opcodes_by_video.get(path.name, ()))
        if len(candidates) > 1:
            raise HaloclineError(f"{deployment!r} is a video of both {candidates[0]!r} and {candidates[1]!r}. {fix}")
        return candidates[0] if candidates else None

    opcodes = counts["deployment"].map({name: find_opcode(name) for name in counts["deployment"].unique()})
    if opcodes.isna().all():
        raise HaloclineError(
            f"none of its deployments, such as {counts['deployment'].iloc[0]!r}, is an OpCode or a video of the "
            f"points, which have {_format_examples(points['deployment'])}. {fix}"
        )
    is_incomplete = opcodes.notna() & opcodes.isin(opcodes[~counts["complete"]])
    omissions = {
        "deployments have no points": counts.loc[opcodes.isna(), "deployment"],
        "OpCodes are not among the deployments": points.loc[~points["deployment"].isin(opcodes), "deployment"],
        "deployments are incomplete": opcodes[is_incomplete],
    }
    for cause, names in omissions.items():
        if len(names):
            notes.append(f"{names.nunique()} {cause}, and are not scored: {_format_examples(names)}.")
    paired = counts.assign(opcode=opcodes)[opcodes.notna() & ~is_incomplete]
    if paired.empty:
        raise HaloclineError("every paired deployment has complete=0 or no MaxN. Restore its videos and predict again.")
    return paired


def _check_video_coverage(points: pd.DataFrame, counts: pd.DataFrame, notes: list[str]) -> None:
    """Add a note if an OpCode is paired through only some of its videos.

    This is not an error, because a deployment that is named after one video may include the later chapters.
    """
    paths = [PureWindowsPath(normalise_name(name)) for name in counts["deployment"].unique()]
    names = {part for path in paths for part in path.parts} | set(map(normalise_name, counts["deployment"].unique()))
    partial_opcodes = [
        opcode
        for opcode, videos in points[points["deployment"].isin(counts["opcode"])].groupby("deployment")["video"]
        if normalise_name(str(opcode)) not in names
        and any(names.isdisjoint(_list_video_keys(video)) for video in videos.unique())
    ]
    if partial_opcodes:
        notes.append(
            f"{len(partial_opcodes)} OpCodes have points on videos that no deployment is named after: "
            f"{_format_examples(map(str, partial_opcodes))}. The true MaxN includes them, so check that they were "
            "analysed too."
        )


def _list_video_keys(video: str) -> tuple[str, str]:
    path = PureWindowsPath(normalise_name(video))
    return path.stem, path.name


def _select_animals(points: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Return the points that mark animals within a period, each with a `count`. Other points are notes."""
    has_taxon = (points[TAXON_COLUMNS] != "").any(axis=1)
    is_animal = has_taxon | points["count"].notna()
    has_period = points["period"] != ""
    is_outside_period = is_animal & ~has_period & points["deployment"].isin(points.loc[has_period, "deployment"])
    outcomes = {
        "are outside their deployment's periods, and are not counted": is_outside_period,
        "have a taxon but no Number, and count as 1": points["count"].isna() & has_taxon & ~is_outside_period,
        f"have no taxon, and count only for --classes CLASS={ALL_TAXA}": is_animal & ~has_taxon & ~is_outside_period,
    }
    notes += [f"{mask.sum()} points {outcome}." for outcome, mask in outcomes.items() if mask.any()]
    return points[is_animal & ~is_outside_period].fillna({"count": 1})


def _pair_classes(
    animals: pd.DataFrame,
    classes: Iterable[str],
    taxon_by_class: Mapping[str, str],
    opcodes: Iterable[str],
    notes: list[str],
) -> dict[str, pd.Series]:
    """Return a mask of `animals` for each class, and for each species in `opcodes` that no class includes."""
    taxon_indices, taxa = pd.MultiIndex.from_frame(animals[TAXON_COLUMNS]).factorize() if len(animals) else ([], [])
    taxon_indices = pd.Series(taxon_indices, animals.index, dtype=int)
    indices_by_key: dict[str, list[int]] = defaultdict(list)
    indices_by_epithet: dict[str, list[int]] = defaultdict(list)
    species_names = []
    for index, (family, genus, species, code) in enumerate(taxa):
        for key in {
            _normalise_taxon(name) for name in (family + genus + species, genus + species, genus, family, code)
        }:
            indices_by_key[key].append(index)
        indices_by_epithet[_normalise_taxon(species)].append(index)
        species_names.append(f"{genus or family} {species}".strip() or code)

    overrides = {normalise_class_name(name): taxon for name, taxon in taxon_by_class.items()}
    masks = {}
    for name in classes:
        taxon = overrides.get(normalise_class_name(name), name)
        key = _normalise_taxon(taxon)
        indices = list(range(len(taxa))) if taxon == ALL_TAXA else indices_by_key.get(key, [])
        if not indices:
            indices = indices_by_epithet.get(key, [])
            if len({_normalise_taxon(species_names[index]) for index in indices}) > 1:
                candidates = _format_examples(species_names[index] for index in indices)
                raise HaloclineError(f"the class {name!r} could be any of {candidates}. Choose with --classes.")
        masks[name] = taxon_indices.isin(indices)

    absent_classes = [name for name, mask in masks.items() if not mask.any()]
    fix = f"Pair names with --classes 'CLASS=Genus species', or CLASS={ALL_TAXA} for all animals."
    if len(animals) and len(absent_classes) == len(masks):
        raise HaloclineError(
            f"none of its classes, {_format_examples(masks)}, is a taxon of the points, which have "
            f"{_format_examples(species_names)}. {fix}"
        )
    if absent_classes:
        notes.append(f"Classes without points have a true MaxN of 0: {_format_examples(absent_classes)}. {fix}")
    names = taxon_indices.map(dict(enumerate(species_names)))
    is_unpaired = ~pd.concat(masks, axis=1).any(axis=1) & animals["deployment"].isin(opcodes) & (names != "")
    unpaired_species = names[is_unpaired].unique()
    if len(unpaired_species):
        listing = _format_examples(unpaired_species)
        notes.append(f"{len(unpaired_species)} species are not classes, and count as a MaxN of 0: {listing}.")
    return {name: is_unpaired & (names == name) for name in unpaired_species} | masks


def _normalise_taxon(name: str) -> str:
    """`Genus species` and `genus_species` are the same taxon."""
    return re.sub(r"[\W_]+", "", normalise_class_name(name))


def _format_examples(names: Iterable[str], max_count: int = 5) -> str:
    unique_names = list(dict.fromkeys(names))
    return ", ".join(map(repr, unique_names[:max_count])) + (", ..." if unique_names[max_count:] else "")
