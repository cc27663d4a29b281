import pytest
import torch

from halocline.errors import HaloclineError
from halocline.runtime.devices import choose_device, choose_precision

CUDA_13_TARGETS = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def mock_gpus(monkeypatch):
    def install(capabilities, targets=CUDA_13_TARGETS):
        monkeypatch.delenv("HALOCLINE_DEVICE", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"GPU {index}")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: targets)

    return install


@pytest.mark.parametrize(
    ("capabilities", "targets", "expected"),
    [
        ([(8, 9)], CUDA_13_TARGETS, "cuda"),
        ([(13, 0)], CUDA_13_TARGETS, "cuda"),
        ([(6, 1), (9, 0)], CUDA_13_TARGETS, "cuda:1"),
        ([(6, 1)], ["sm_50", "sm_60", "sm_70", "sm_90a"], "cuda"),
        ([(9, 4)], ["gfx90a", "gfx942"], "cuda"),
    ],
)
def test_the_first_supported_gpu_is_chosen(mock_gpus, capabilities, targets, expected):
    mock_gpus(capabilities, targets)
    assert choose_device() == torch.device(expected)


@pytest.mark.parametrize(
    ("capability", "targets", "build"),
    [((7, 0), CUDA_13_TARGETS, "cu126"), ((6, 1), CUDA_13_TARGETS, "cu126"), ((12, 0), ["sm_90"], "cu130")],
)
def test_a_gpu_without_kernels_is_named_and_not_used(mock_gpus, monkeypatch, capsys, capability, targets, build):
    mock_gpus([capability], targets)
    assert choose_device() == torch.device("cpu")
    assert f"whl/{build}" in capsys.readouterr().err
    monkeypatch.setenv("HALOCLINE_DEVICE", "cuda")
    with pytest.raises(HaloclineError, match=f"no kernels for GPU 0 .*whl/{build}"):
        choose_device()


def test_mps_is_used_on_request_and_in_fp32(mock_gpus, monkeypatch):
    mock_gpus([])
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True, "amx_bf16": True})
    assert choose_device() == torch.device("cpu")
    monkeypatch.setenv("HALOCLINE_DEVICE", "mps")
    assert choose_device() == torch.device("mps")
    assert choose_precision("auto", choose_device()) == "fp32"


@pytest.mark.parametrize(
    ("features", "automatic"),
    [("avx512_bf16 amx_bf16", "bf16"), ("avx512_bf16 sse4a", "bf16"), ("avx512_bf16", "fp32"), ("sse4a", "fp32")],
)
def test_bf16_only_where_it_is_faster(monkeypatch, features, automatic):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features.split(), True))
    cpu = torch.device("cpu")
    assert (choose_precision("auto", cpu), choose_precision("fp32", cpu)) == (automatic, "fp32")
    if "avx512_bf16" in features:
        assert choose_precision("bf16", cpu) == "bf16"
    else:
        with pytest.raises(HaloclineError, match="Set precision to auto or fp32"):
            choose_precision("bf16", cpu)


def test_an_unknown_device_is_named(monkeypatch):
    monkeypatch.setenv("HALOCLINE_DEVICE", "gpu")
    with pytest.raises(HaloclineError, match="HALOCLINE_DEVICE is 'gpu'"):
        choose_device()
