"""The Python API of a model file: detection in images and in the frames of a video."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar, overload

import numpy as np

from halocline.errors import HaloclineError
from halocline.inference.detections import DetectionRows
from halocline.inference.nesting import NO_PARENT, compute_containment, find_parents
from halocline.inference.runtimes import open_runtime
from halocline.inference.thresholds import resolve_thresholds
from halocline.inference.tiling import compute_windows, merge_windows
from halocline.media.frame_step import check_frame_options
from halocline.media.image_source import Frame, ImageSource, LazyImage, open_image_source, read_pages, resize_image
from halocline.media.images import count_pages
from halocline.media.video import VIDEO_SUFFIXES, probe_frame_step, read_frames
from halocline.modeling.metadata import read_model_metadata
from halocline.structures.sizes import compute_input_size
from halocline.style.colour_range import THUMBNAIL_SIDE, is_outside_colour_range

Item = TypeVar("Item")
MIN_TILE_SIZE = 64


@dataclass(frozen=True, eq=False)
class Prediction:
    """The detections of one image or frame at or above the threshold, by descending score."""

    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2 in the pixels of the upright image
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,): indices into the model's classes
    names: list[str]
    counts: dict[str, int]  # of every class, zeros included
    unfamiliar: bool | None  # outside the colour range of the training set; None if the model does not record it
    capped: bool  # the detector reached its limit on boxes, so `counts` are lower bounds
    frame: int | None = None  # from `Predictor.stream`: the frame or page index
    seconds: float | None = None  # from `Predictor.stream`: the time since the first frame


class PreparedImage(NamedTuple):
    """A decoded image, ready for `Predictor.detect_prepared`."""

    size: tuple[int, int]  # the upright (width, height)
    windows: np.ndarray  # see `compute_windows`
    input_pixels: np.ndarray  # the whole image at the detector's input size
    full_pixels: np.ndarray | None  # the whole image at `size`, if it has tiles
    unfamiliar: bool | None


class Predictor:
    """A loaded model. `load` documents the arguments."""

    def __init__(self, path: Path, threshold: float | None, tile: int | None, fp32: bool, raw: bool = False) -> None:
        if tile is not None and tile < MIN_TILE_SIZE:
            raise HaloclineError(f"The tile is {tile}. Give its side in pixels, {MIN_TILE_SIZE} or more.")
        metadata = read_model_metadata(path)
        self.threshold, self.class_thresholds = resolve_thresholds(threshold, metadata)
        self.settings = metadata.detector
        self.classes = metadata.classes
        self.calibration = metadata.calibration
        self.tile = tile
        self.raw = raw
        self.runtime = open_runtime(path, metadata, fp32)
        self.precision = self.runtime.precision

    @overload
    def __call__(
        self, images: list[ImageSource] | tuple[ImageSource, ...] | Iterator[ImageSource]
    ) -> list[Prediction]: ...
    @overload
    def __call__(self, images: ImageSource) -> Prediction: ...
    def __call__(self, images: ImageSource | Iterable[ImageSource]) -> Prediction | list[Prediction]:
        """Return one prediction for a path, a PIL image or an H×W×3 uint8 RGB array, and a list for several."""
        if not isinstance(images, list | tuple | Iterator):
            return self._predict_one(self.prepare_image(_open_single_image(images)))  # type: ignore[arg-type]
        # A caller may reuse one array or PIL image for every frame, so each is copied before the next is requested.
        prepared = self.runtime.map_in_threads(self.prepare_image, map(_open_single_image, images))
        results = self.detect_prepared((image.unfamiliar, image) for image in prepared)
        return [self._build_prediction(detections, unfamiliar) for unfamiliar, detections in results]

    def stream(self, path: str | os.PathLike[str], every: int = 1, fps: float | None = None) -> Iterator[Prediction]:
        """Yield a prediction for one frame in `every` of a video, an animation or a multi-page image.

        With `fps`, about that many frames per second of a video are analysed instead.
        Frames are decoded as predictions are consumed, so memory does not grow with the length of the file.

        Raises:
            HaloclineError: The file is damaged. The predictions of its readable frames have been yielded.
        """
        check_frame_options(every, fps)
        path = Path(path)
        if fps and not _is_video(path):
            raise HaloclineError(f"{path} is not a video, so it has no frame rate for `fps`. Give `every` instead.")
        step = probe_frame_step(path, every, fps)
        errors: list[HaloclineError] = []

        def read_until_error() -> Iterator[Frame]:
            # The error is deferred so that the frames in the pending batch are not lost.
            try:
                yield from read_frames(path, step) if _is_video(path) else islice(read_pages(path), 0, None, step)
            except HaloclineError as error:
                errors.append(error)

        def prepare_frame(frame: Frame) -> tuple[tuple[bool | None, int, float | None], PreparedImage]:
            image = self.prepare_image(frame.image)
            return (image.unfamiliar, frame.number, frame.seconds), image

        for attributes, detections in self.detect_prepared(
            self.runtime.map_in_threads(prepare_frame, read_until_error())
        ):
            yield self._build_prediction(detections, *attributes)
        if errors:
            raise errors[0]

    def prepare_image(self, image: LazyImage) -> PreparedImage:
        """Decode and resize `image`, and check its colour statistics. This is thread-safe."""
        input_pixels = image.load(compute_input_size(self.settings, *image.size))
        windows = compute_windows(image.size, self.tile)
        full_pixels = image.load(image.size) if len(windows) > 1 else None
        unfamiliar = None
        if self.calibration:
            thumbnail = resize_image(input_pixels, (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            unfamiliar = is_outside_colour_range(thumbnail, self.calibration.style_low, self.calibration.style_high)
        return PreparedImage(image.size, windows, input_pixels, full_pixels, unfamiliar)

    def detect_prepared(self, images: Iterable[tuple[Item, PreparedImage]]) -> Iterator[tuple[Item, DetectionRows]]:
        """Yield each key with its image's detections down to the model's `min_score`, in order and constant memory."""
        inputs = chain.from_iterable(self._split_into_windows(key, image) for key, image in images)
        results = []
        for (key, windows), result in self.runtime.detect_all(inputs, min(self.class_thresholds)):
            results.append(result)
            if len(results) == len(windows):
                yield key, self._merge_results(windows, results)
                results = []

    def _predict_one(self, image: PreparedImage) -> Prediction:
        if len(image.windows) == 1:
            result = self.runtime.detect_one(image.input_pixels, min(self.class_thresholds))
            detections = self._merge_results(image.windows, [result])
        else:
            ((_, detections),) = self.detect_prepared([(None, image)])
        return self._build_prediction(detections, image.unfamiliar)

    def _split_into_windows(
        self, key: Item, image: PreparedImage
    ) -> Iterator[tuple[tuple[Item, np.ndarray], np.ndarray]]:
        """Yield the pixels of each window, keyed by `key` and all the windows."""
        yield (key, image.windows), image.input_pixels
        if image.full_pixels is None:
            return
        for x1, y1, x2, y2 in image.windows[1:].tolist():
            input_size = compute_input_size(self.settings, x2 - x1, y2 - y1)
            yield (key, image.windows), resize_image(image.full_pixels[y1:y2, x1:x2], input_size)

    def _merge_results(self, windows: np.ndarray, results: list[DetectionRows]) -> DetectionRows:
        """Convert each window's detections from its input size to the pixels of the image, and merge them."""
        window_rows = []
        for (x1, y1, x2, y2), result in zip(windows.tolist(), results, strict=True):
            size = (x2 - x1, y2 - y1)
            rows = result.rescale(compute_input_size(self.settings, *size), size).rows
            window_rows.append(rows + np.array([0, 0, x1, y1, x1, y1]))
        return DetectionRows(merge_windows(windows, window_rows), max(result.truncation_score for result in results))

    def _build_prediction(
        self, detections: DetectionRows, unfamiliar: bool | None, frame: int | None = None, seconds: float | None = None
    ) -> Prediction:
        min_threshold = min(self.class_thresholds)
        rows = detections.rows[detections.rows[:, 1] >= min_threshold]
        if not self.raw:
            boxes = rows[:, 2:]
            rows = rows[find_parents(boxes, rows[:, 0], rows[:, 1], compute_containment(boxes)) == NO_PARENT]
        rows = rows[rows[:, 1] >= np.take(self.class_thresholds, rows[:, 0].astype(np.int64))]
        labels = rows[:, 0].astype(np.int64)
        return Prediction(
            boxes=rows[:, 2:],
            scores=rows[:, 1],
            labels=labels,
            names=[self.classes[label] for label in labels],
            counts=dict(zip(self.classes, np.bincount(labels, minlength=len(self.classes)).tolist(), strict=True)),
            unfamiliar=unfamiliar,
            capped=detections.truncation_score > min_threshold,
            frame=frame,
            seconds=seconds,
        )


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _open_single_image(source: ImageSource) -> LazyImage:
    if isinstance(source, str | os.PathLike) and (_is_video(Path(source)) or count_pages(Path(source)) > 1):
        raise HaloclineError(
            f"{source} is a video or has several pages, so it has one prediction per frame. "
            "Iterate over `detector.stream(path)`."
        )
    return open_image_source(source)


def load(
    path: str | os.PathLike[str],
    *,
    threshold: float | None = None,
    tile: int | None = None,
    fp32: bool = False,
    raw: bool = False,
) -> Predictor:
    """Load a model file. Call the result on images, or use its `stream` on a video.

    Args:
        path: A model file, such as `models/detector.safetensors`.
        threshold: The lowest score returned. The default is each class's calibrated threshold.
        tile: The tile size in pixels for sliced inference. The default is no tiling.
        fp32: Use fp32 even on hardware that has bf16.
        raw: Also return nested boxes, which are further detections of one animal.
    """
    return Predictor(Path(path), threshold, tile, fp32, raw)
