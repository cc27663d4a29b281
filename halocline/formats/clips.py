"""Group labelled images into clips: the frames of one video or sequence."""

import re
from dataclasses import replace

from halocline.formats.labels import Labels
from halocline.media.video import VIDEO_SUFFIXES
from halocline.structures.tables import parse_frame_name

_EXTRACTED_FRAME = re.compile(r"(.+(\.\w+))[._-](?:frame[._-]?)?\d+\.\w+")  # such as dive.avi.120.png


def get_video_name(image: str) -> str:
    """Return the video that the name of `image` says it is a frame of, or the empty string."""
    if frame := parse_frame_name(image):
        return frame[0]
    match = _EXTRACTED_FRAME.fullmatch(image)
    return match[1] if match and match[2].lower() in VIDEO_SUFFIXES else ""


def assign_clips(labels: dict[str, Labels]) -> dict[str, Labels]:
    """Set `clip` in the labels of one file, from video names and from tracks that span several images.

    If an id occurs twice in one image with different boxes, the file's ids are no tracks, and link no images.
    """
    clips = {image: each.clip or get_video_name(image) for image, each in labels.items()}
    stills = {image: each for image, each in labels.items() if not clips[image]}
    tracked = [{box for box in each.boxes if box.track is not None} for each in stills.values()]
    if all(len({box.track for box in boxes}) == len(boxes) for boxes in tracked):
        clips |= _link_by_tracks(stills)
    return {image: replace(each, clip=clips[image]) if clips[image] else each for image, each in labels.items()}


def _link_by_tracks(labels: dict[str, Labels]) -> dict[str, str]:
    """Map each image that shares a track with another to the first image of its connected component."""
    parents: dict[str, str] = {}

    def find_root(image: str) -> str:
        while (parent := parents.setdefault(image, image)) != image:
            parents[image] = image = parents[parent]
        return image

    first_images: dict[int, str] = {}
    for image, each in labels.items():
        for box in each.boxes:
            if box.track is not None and (first := first_images.setdefault(box.track, image)) != image:
                low, high = sorted((find_root(first), find_root(image)))
                parents[high] = low
    return {image: find_root(image) for image in list(parents)}
