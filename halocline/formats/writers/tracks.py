"""Make track ids valid in one label file, where an id names one object of one class."""

from collections.abc import Sequence

from halocline.formats.labels import Box


def separate_tracks(images: Sequence[tuple[str, Sequence[Box]]]) -> tuple[list[list[Box]], int]:
    """Return the boxes of each (clip, boxes) pair, and the number of tracks that got a new id.

    A track gets a new id if an earlier one has its id: in another clip, with another class, or in the same image.
    """
    next_id = 1 + max((box.track or 0 for _, boxes in images for box in boxes), default=0)
    ids: dict[tuple[str, int, str, int], int] = {}
    used_ids: set[int] = set()
    separated = []
    for clip, boxes in images:
        separated.append(own_boxes := list(boxes))
        repeat_counts: dict[tuple[int, str], int] = {}
        for index, box in enumerate(boxes):
            if box.track is None:
                continue
            repeat_counts[box.track, box.name] = repeat_count = repeat_counts.get((box.track, box.name), 0) + 1
            key = (clip, box.track, box.name, repeat_count)
            if key not in ids:
                ids[key] = next_id + len(ids) - len(used_ids) if box.track in used_ids else box.track
                used_ids.add(box.track)
            own_boxes[index] = box._replace(track=ids[key])
    return separated, len(ids) - len(used_ids)
