"""`halocline review`."""

import getpass
import signal
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Annotated

import typer

from halocline.errors import HaloclineError


def review(
    results: Annotated[Path, typer.Argument(help="The --out directory of `halocline predict` or `halocline sample`.")],
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The port on 127.0.0.1. [default: 8642, or any free one]")
    ] = None,
    reviewer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Recorded with each decision. [default: your user name]")
    ] = None,
    media: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the videos or images are now, if they have moved.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the checked frames and their labels here, and exit.")
    ] = None,
) -> None:
    """Check and correct the counts of a results directory, or draft labels, on a local web page."""
    from halocline.counting.results import open_results
    from halocline.review.api import ReviewApi
    from halocline.review.draft_labels import find_results_directory, get_label_path
    from halocline.review.export import export_checked_frames
    from halocline.review.media import MediaLocator
    from halocline.review.server import bind_server

    results = find_results_directory(results)
    if media is not None:
        found_count, missing_count = MediaLocator(results).search_files(media, open_results(results).manifest.inputs)
        print(f"Moved inputs found: {found_count:,}. Still missing: {missing_count:,}.")
    if export is not None:
        frame_count = export_checked_frames(open_results(results), MediaLocator(results), export)
        print(f"Checked frames written to {export}: {frame_count:,}.")
        return

    api = ReviewApi(results, reviewer or _get_user_name())
    server, address = bind_server(api.app, port)
    Thread(target=api.summarise_season, daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        print(f"Open {address} in a browser. Press Ctrl+C here to stop.")
        sys.stdout.flush()
        server.run()
    try:
        api.close()
    except HaloclineError as error:
        raise HaloclineError(
            f"{error} The decisions are saved, and `halocline count` puts them in the tables."
        ) from None
    if label_path := get_label_path(results):
        is_saved = label_path.exists()
        print(f"The confirmed frames are labels in {label_path}." if is_saved else "No frame is confirmed yet.")
    else:
        print(f"The tables in {results} include every decision.")


def _get_user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # The user has no name, as in some containers.
        return "unknown"
