import pytest

from tests.helpers.results import run_command


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="package")
def model_path(tmp_path_factory):
    from tests.helpers.blobs import write_untrained_model

    return write_untrained_model(tmp_path_factory.mktemp("model") / "detector.safetensors")


@pytest.fixture(scope="package")
def loaded_model(model_path):
    from halocline.modeling.serialization import load_model

    return load_model(model_path)


@pytest.fixture
def predict(model_path, loaded_model, monkeypatch):
    """Runs `halocline predict` with the detector of rectangles. `predict.image_count` counts the network's inputs."""
    from tests.helpers import blobs

    def detect_objects(detector, images, score_threshold=None):
        run_predict.image_count += len(images)
        return blobs.detect_objects(detector, images)

    def run_predict(*arguments, out="out", error=None):
        return run_command("predict", model_path, *arguments, "--out", out, error=error)

    run_predict.image_count = 0
    monkeypatch.setattr("halocline.modeling.detector.Detector.detect_objects", detect_objects)
    monkeypatch.setattr("halocline.modeling.serialization.load_model", lambda _: loaded_model)
    return run_predict
