"""The review page in Chromium, served by `halocline review` or from a thread."""

import json
import shutil
import socket
from threading import Thread
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from benchmarks.browser import MISSING_BROWSER_MESSAGE, find_browser, launch_browser, press_keys, run_review_command
from halocline.data.dataset import DataSet
from halocline.data.reading import read_tables
from halocline.review.server import bind_server
from tests.helpers.results import read_columns, run_command
from tests.helpers.review import CLASSES, LEAF, VIDEO_NAME

pytestmark = pytest.mark.integration
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if find_browser() is None:
        pytest.skip(MISSING_BROWSER_MESSAGE)
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def page(browser):
    errors = []
    requests = []
    page = browser.new_page(viewport={"width": 1200, "height": 700})
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in requests)


@pytest.fixture
def address(client):
    server = make_server("127.0.0.1", 0, client.api.app, threaded=True)
    Thread(target=server.serve_forever, args=[0.01]).start()
    yield f"http://127.0.0.1:{server.port}/"
    server.shutdown()


def open_deployment(page, address):
    page.goto(address)
    page.get_by_role("link", name="<i>=dive").click()
    expect(page.locator("#review")).to_be_visible()


def test_a_deployment_is_reviewed_with_the_keyboard_and_survives_a_kill(page, results):
    with run_review_command(results, "--reviewer", "<u>Ana</u>") as (process, address):
        page.goto(address)
        expect(page.locator("#deployments")).to_contain_text(f"{CLASSES[0]} 2")
        page.keyboard.press("Enter")
        expect(page.locator("#headline")).to_have_text(f"{CLASSES[0]}: is MaxN 2?")
        press_keys(page, "2", "g")  # the leaf
        expect(page.locator("#species strong")).to_have_text(["1", "0"])
        press_keys(page, "z")
        expect(page.locator("#species strong")).to_have_text(["2", "0"])
        press_keys(page, "g", "3", "Shift+T", "d", "ArrowUp", "Shift+ArrowRight", "Enter")
        expect(page.locator("#species strong")).to_have_text(["3", "0"])
        page.keyboard.press("s")
        page.keyboard.type("1+\n")
        expect(page.locator("#species strong")).to_have_text(["2", "1"])
        press_keys(page, "Enter")
        expect(page.locator("#headline")).to_contain_text("is 2. No unchecked frame")
        assert page.locator("body b, body i, body u").count() == 0
        press_keys(page, "Enter")
        expect(page.locator("#deployments")).to_contain_text("✓ reviewed")
        expect(page.locator("#sites th")).to_have_text(["Site", *CLASSES, "No site"])
        assert page.locator("body b, body i, body u").count() == 0
        process.kill()
        process.wait()
        page.get_by_role("button", name="Export").click()
        expect(page.locator("#message")).to_contain_text("does not answer")

    run_command("count", results)
    expected = [(CLASSES[0], "2", "1"), ("'=1+1", "1", "1")]
    assert read_columns("deployments", "class", "maxn", "reviewed", directory=results) == expected
    assert (results / "decisions.jsonl").read_text().count('"reviewer":"<u>Ana</u>"') == 7


def test_dragging_draws_in_frame_pixels_and_a_repeated_enter_confirms_one_frame(page, address, client):
    open_deployment(page, address)
    press_keys(page, "m", "m")
    view = page.locator("#viewer").bounding_box()
    scale = view["height"] / 48
    centre_x = view["x"] + view["width"] / 2
    page.mouse.move(centre_x - 20 * scale, view["y"] + 30 * scale)
    page.mouse.down()
    page.mouse.move(centre_x, view["y"] + 40 * scale, steps=2)
    page.mouse.up()
    expect(page.locator("#boxes")).to_contain_text("drawn")
    assert client.get_json("frame", frame=0)["boxes"][0]["box"] == pytest.approx([12, 30, 32, 40], abs=0.3)

    page.evaluate("""() => {
        for (const _ of [1, 2]) document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}))
    }""")
    press_keys(page, "c", "v", "ArrowRight")
    expect(page.locator("#headline")).to_have_text("1 of 100 frames checked")
    expect(page.locator("#viewer")).to_have_attribute("data-frame", f"{VIDEO_NAME}#2")
    press_keys(page, "Space")
    page.wait_for_selector("#viewer[data-clip-offset^='0.']")


def test_the_audit_shows_its_interval_and_another_tab_changes_the_frame(page, address, client):
    for _ in range(19):
        client.check_frame(client.get_json("deployment")["audit_upcoming"][0]["frame"])
    page.goto(f"{address}#file={VIDEO_NAME}&mode=audit")
    expect(page.locator("#headline")).to_contain_text("19 of 50")
    frame = client.get_json("deployment")["audit_upcoming"][0]["frame"]
    client.add_decision("draw", frame, [2, 40, 8, 46], name=CLASSES[0])
    press_keys(page, "Enter")
    expect(page.locator("#message")).to_contain_text("another tab")
    expect(page.locator("#boxes")).to_contain_text("drawn")
    press_keys(page, "Enter")
    expect(page.locator("#headline")).to_contain_text("with its 95% interval")


def test_a_moved_video_is_located_on_the_page(page, address, results, tmp_path):
    shutil.move(tmp_path / "videos", tmp_path / "moved")
    open_deployment(page, address)
    expect(page.locator("#media-error")).to_contain_text(f"{VIDEO_NAME} has moved")
    press_keys(page, "Enter")
    assert not (results / "decisions.jsonl").exists()
    page.locator("#media-location").fill(str(tmp_path / "moved"))
    page.keyboard.press("Enter")
    expect(page.locator("#message")).to_contain_text("Found 1 file")
    expect(page.locator("#missing-media")).to_be_hidden()


def test_stopping_the_server_writes_the_tables(results):
    with run_review_command(results) as (process, address):
        body = {"reviewer": "x", "action": "reject", "scope": "track", "file": VIDEO_NAME, "frame": 0, "box": LEAF}
        request = Request(f"{address}api/decisions", json.dumps(body).encode(), {"Content-Type": "application/json"})
        build_opener(ProxyHandler({})).open(request).close()
    assert process.returncode == 0
    assert read_columns("deployments", "maxn", directory=results)[0] == ("1",)


def test_the_server_binds_the_loopback_address_and_reports_a_port_in_use(client):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        run_command("review", client.directory, "--port", listener.getsockname()[1], error="it is in use")
    server, _ = bind_server(client.api.app, 0)
    assert server.socket.getsockname()[0] == "127.0.0.1"
    server.task_dispatcher.shutdown()
    server.close()


def test_drafts_of_sample_are_corrected_and_saved_as_labels(page, tmp_path, monkeypatch):
    from tests.helpers import blobs

    monkeypatch.setattr("halocline.modeling.detector.Detector.detect_objects", blobs.detect_objects)
    model = blobs.write_untrained_model(tmp_path / "model.safetensors", ["cod", "eel"])
    blobs.write_video(tmp_path / "dive.mp4", [blobs.render_school(count) for count in (2, 1, 3)])
    run_command("sample", model, tmp_path / "dive.mp4", "--count", 3, "--out", tmp_path / "drafts")
    with run_review_command(tmp_path / "drafts") as (_, address):
        page.goto(address)
        expect(page.locator("h1")).to_have_text("Draft labels")
        expect(page.locator("#export-frames")).to_be_hidden()
        page.keyboard.press("Enter")
        expect(page.locator("#headline")).to_have_text("0 of 3 frames checked")
        press_keys(page, "2", "x", "Enter", "d", "Enter", "Enter")
        expect(page.locator("#headline")).to_have_text("2 of 3 frames checked")
    split = read_tables(DataSet(tmp_path / "drafts"), {"train": ["."]}).splits["train"]
    assert (len(split.images), split.boxes["image"].tolist()) == (2, [0, 1, 1])
    assert split.boxes["x1"].iloc[0] == pytest.approx(10, abs=2)
