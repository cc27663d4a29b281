"""Which runtime `halocline.load` selects, and that a graph gives torch's results."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

import halocline
from halocline.errors import HaloclineError
from halocline.inference import runtimes
from halocline.inference.export import compilation
from halocline.inference.onnx_runtime import OnnxRuntime
from halocline.inference.torch_runtime import TorchRuntime
from halocline.io.tensor_file import read_arrays, write_arrays
from halocline.modeling.metadata import GRAPH_TENSOR
from halocline.modeling.serialization import load_model
from tests.helpers.blobs import write_image, write_video
from tests.helpers.results import run_command
from tests.inference.models import assert_same_detections, render_image, write_random_model

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def plain_model(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("models") / "plain.safetensors", "pyramid")


@pytest.fixture(scope="module")
def compiled_model(plain_model):
    path = plain_model.with_name("compiled.safetensors")
    run_command("export", plain_model, "--out", path)
    return path


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("HALOCLINE_RUNTIME")
    monkeypatch.setattr(runtimes, "user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


def list_arrays(prediction):
    return prediction.labels, prediction.scores, prediction.boxes


@pytest.mark.parametrize("tile", [None, 200])
def test_the_graph_gives_the_predictions_of_torch(compiled_model, cache_directory, monkeypatch, tile):
    images = [render_image(*size) for size in [(320, 180), (50, 90), (640, 30)]]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    detector = halocline.load(compiled_model, tile=tile)
    monkeypatch.setenv("HALOCLINE_RUNTIME", "torch")
    reference = halocline.load(compiled_model, tile=tile, fp32=True)
    assert (type(detector.runtime), type(reference.runtime)) == (OnnxRuntime, TorchRuntime)
    for image, found, expected in zip(images, detector(images), reference(images), strict=True):
        assert len(expected.boxes)
        assert_same_detections(list_arrays(found), list_arrays(expected))
        assert_same_detections(list_arrays(detector(image)), list_arrays(expected))
        assert (found.counts, found.capped) == (expected.counts, expected.capped)
    assert not cache_directory.exists()


def test_the_tables_do_not_depend_on_the_thread_count(compiled_model, tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", [np.roll(render_image(192, 128), 5 * index, 1) for index in range(12)])
    tables = []
    for thread_count in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        run_command("predict", compiled_model, tmp_path / "a.mp4", "--out", tmp_path / thread_count, "--draw", "none")
        tables.append((tmp_path / thread_count / "detections.csv").read_text())
    assert tables[0] == tables[1]
    assert tables[0].count("\n") > 12


def test_a_stored_graph_needs_no_torch_and_turns_telemetry_off(compiled_model, tmp_path):
    write_image(tmp_path / "a.jpg", render_image(300, 200))
    program = (
        "import sys; sys.modules['torch'] = sys.modules['onnx'] = None; import halocline;"
        "print(len(halocline.load(sys.argv[1])(sys.argv[2]).boxes))"
    )
    home = tmp_path / "home"
    home.mkdir()
    environment = {name: os.environ[name] for name in os.environ.keys() - {"ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME"}}
    command = [sys.executable, "-c", program, compiled_model, tmp_path / "a.jpg"]
    output = subprocess.check_output(command, env=environment | {"HOME": str(home)})
    assert int(output) == len(halocline.load(compiled_model)(tmp_path / "a.jpg").boxes) > 0
    assert not list(home.iterdir())  # With telemetry, onnxruntime writes a device identifier and its events there.


def test_a_model_without_a_graph_is_compiled_once_to_the_same_bytes(
    plain_model, compiled_model, cache_directory, monkeypatch
):
    assert isinstance(halocline.load(plain_model).runtime, OnnxRuntime)
    (cache_path,) = cache_directory.glob("graphs/*")
    graph = read_arrays(compiled_model)[0][GRAPH_TENSOR].tobytes()
    assert read_arrays(cache_path)[0][GRAPH_TENSOR].tobytes() == graph

    compiled_detectors = []
    monkeypatch.setattr(compilation, "compile_graph", lambda detector: compiled_detectors.append(detector) or graph)
    halocline.load(plain_model)
    assert not compiled_detectors
    intact_content = cache_path.read_bytes()
    cache_path.write_bytes(intact_content[:-1] + b"?")
    halocline.load(plain_model)
    assert (len(compiled_detectors), cache_path.read_bytes()) == (1, intact_content)

    monkeypatch.setattr(runtimes, "user_cache_path", lambda name: plain_model / "not a directory")
    assert isinstance(halocline.load(plain_model).runtime, OnnxRuntime)


def test_a_layer_that_branches_on_the_size_runs_in_torch(plain_model, cache_directory, monkeypatch, capsys):
    def flip_portrait_images(_, inputs, sizes):
        return -inputs if inputs.shape[2] > inputs.shape[3] else inputs

    monkeypatch.setattr("halocline.modeling.layers.normalisation.ColourNorm.transform_inputs", flip_portrait_images)
    assert isinstance(halocline.load(plain_model).runtime, TorchRuntime)
    assert "runs only with torch" in capsys.readouterr().err
    assert not cache_directory.exists()


def test_without_torch_the_errors_name_the_fix(plain_model, compiled_model, monkeypatch):
    monkeypatch.setattr(runtimes, "_is_torch_installed", lambda: False)
    with pytest.raises(HaloclineError, match=r"run `halocline export plain\.safetensors --out compiled\.safetensors`"):
        halocline.load(plain_model)
    monkeypatch.setenv("HALOCLINE_DEVICE", "cuda")
    with pytest.raises(HaloclineError, match="select torch, which is not installed"):
        halocline.load(compiled_model)
    monkeypatch.setenv("HALOCLINE_RUNTIME", "openvino")
    with pytest.raises(HaloclineError, match="auto, onnx or torch"):
        halocline.load(compiled_model)


def test_a_large_model_runs_in_torch_unless_the_graph_is_requested_or_torch_is_missing(compiled_model, monkeypatch):
    monkeypatch.setattr(runtimes, "MAX_GRAPH_COST", compiled_model.stat().st_size * 128 * 96 - 1)
    assert isinstance(halocline.load(compiled_model).runtime, TorchRuntime)
    monkeypatch.setenv("HALOCLINE_RUNTIME", "onnx")
    assert isinstance(halocline.load(compiled_model).runtime, OnnxRuntime)
    monkeypatch.setenv("HALOCLINE_RUNTIME", "auto")
    monkeypatch.setattr(runtimes, "_is_torch_installed", lambda: False)
    assert isinstance(halocline.load(compiled_model).runtime, OnnxRuntime)


@pytest.mark.parametrize(("device", "expected"), [("cuda", False), ("cpu", True)])
def test_torch_chooses_the_device_beside_a_gpu_driver(monkeypatch, device, expected):
    monkeypatch.delenv("HALOCLINE_DEVICE")
    monkeypatch.setattr(runtimes, "GPU_DEVICE_FILES", [os.devnull])
    monkeypatch.setattr("halocline.runtime.devices.choose_device", lambda: torch.device(device))
    assert runtimes._is_cpu_selected() == expected


def test_a_stored_graph_changes_no_weight(plain_model, compiled_model):
    (plain, plain_metadata), (compiled, metadata) = map(load_model, (plain_model, compiled_model))
    torch.testing.assert_close(compiled.net.state_dict(), plain.net.state_dict(), rtol=0, atol=0)
    assert metadata == plain_metadata


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        (GRAPH_TENSOR, lambda values: values[:1000], "Cannot load"),
        ("rpn_head.rpn_cls.bias", lambda values: values[1:], "Cannot load"),
        ("rpn_head.rpn_cls.bias", lambda values: values * np.nan, "not finite"),
    ],
)
def test_an_invalid_tensor_is_refused(compiled_model, tmp_path, capfd, name, edit, message):
    arrays, metadata = read_arrays(compiled_model)
    write_arrays(tmp_path / "bad.safetensors", arrays | {name: edit(arrays[name])}, metadata)
    with pytest.raises(HaloclineError, match=message):
        halocline.load(tmp_path / "bad.safetensors")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("location", ["local.bin", "../{directory.name}/local.bin", "{directory}/local.bin"])
def test_a_graph_cannot_read_a_local_file(compiled_model, tmp_path, monkeypatch, location):
    monkeypatch.chdir(tmp_path)
    arrays, metadata = read_arrays(compiled_model)
    np.ones(2000, np.float32).tofile("local.bin")
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 18]> reader () => (float[?] y) {y = Neg(x)}')
    initializer = model.graph.initializer.add(name="x", data_type=1, dims=[2000], data_location=1)
    initializer.external_data.add(key="location", value=location.format(directory=tmp_path))
    arrays[GRAPH_TENSOR] = np.frombuffer(model.SerializeToString(), np.uint8)
    write_arrays(tmp_path / "bad.safetensors", arrays, metadata)
    with pytest.raises(HaloclineError, match=r"Cannot load .*bad\.safetensors"):
        halocline.load(tmp_path / "bad.safetensors")


def test_calibrate_stores_the_graph_by_default(project):
    path = project.directory / "models/detector.safetensors"
    weights = read_arrays(path)[0]
    path.unlink()
    project.run("python", "-m", "stages.calibrate")
    assert read_arrays(path)[0].keys() == weights.keys() | {GRAPH_TENSOR}
