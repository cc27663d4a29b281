"""Run `halocline review` and drive its page in Chromium, for tests, benchmarks and screenshots."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

BROWSER_NAMES = ("chromium", "chromium-browser", "google-chrome")
MISSING_BROWSER_MESSAGE = f"None of {', '.join(BROWSER_NAMES)} is on PATH. On Debian: apt-get install chromium."


def find_browser() -> str | None:
    return next(filter(None, map(shutil.which, BROWSER_NAMES)), None)


@contextmanager
def launch_browser() -> Iterator[Browser]:
    executable = find_browser() or sys.exit(MISSING_BROWSER_MESSAGE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@contextmanager
def run_review_command(results_directory: Path, *options: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Yield the process of `halocline review` and the address that it prints. It is stopped afterwards."""
    command = [sys.executable, "-m", "halocline", "review", str(results_directory), "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline() if process.stdout else "")
            if address is None:
                raise RuntimeError(f"{command} printed no address.")
            yield process, address[0]
        finally:
            process.terminate()
            process.communicate()


def press_keys(page: Page, *keys: str) -> None:
    """Press each key on the deployment page, and wait until its command has finished."""
    for key in keys:
        page.keyboard.press(key)
        page.wait_for_selector("#review:not([aria-busy=true])", state="attached")
