"""Headwise attention against torch's fused kernel."""

import pytest
import torch
import torch.nn.functional as F

from halocline.ops import attention
from halocline.ops.attention import HeadwiseAttentionMode, accelerate_attention, compute_headwise_attention


def create_inputs(token_count=37):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(2, 3, token_count, 16, generator=generator).requires_grad_() for _ in range(3)]


def count_fused_calls(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return sum(event.name == "aten::scaled_dot_product_attention" for event in profile.events())


def test_outputs_and_gradients_equal_those_of_the_fused_kernel():
    inputs = create_inputs()
    actual, expected = compute_headwise_attention(*inputs), F.scaled_dot_product_attention(*inputs)
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(output.square().sum(), inputs) for output in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_a_large_shared_component_of_the_keys_costs_no_precision_in_bf16():
    query, key, value = (values.detach().bfloat16() for values in create_inputs())
    key = key + 40
    expected = F.scaled_dot_product_attention(query.float(), key.float(), value.float())
    assert (compute_headwise_attention(query, key, value) - expected).abs().max() < 0.03


@pytest.mark.parametrize(
    ("options", "token_count", "fused_call_count"),
    [
        ({"attn_mask": None, "dropout_p": 0.0, "is_causal": False}, 37, 0),
        ({"attn_mask": torch.zeros(37, 37)}, 37, 1),
        ({"is_causal": True}, 37, 1),
        ({"scale": 0.1}, 37, 1),
        ({}, 41, 1),
    ],
)
def test_options_and_long_sequences_keep_the_fused_kernel(monkeypatch, options, token_count, fused_call_count):
    monkeypatch.setattr(attention, "MAX_TOKEN_COUNT", 40)
    inputs = create_inputs(token_count)
    with HeadwiseAttentionMode():
        assert count_fused_calls(lambda: F.scaled_dot_product_attention(*inputs, **options)) == fused_call_count


@pytest.mark.parametrize(("has_amx", "is_bf16"), [(False, True), (False, False), (True, True)])
def test_only_bf16_without_amx_is_replaced(monkeypatch, has_amx, is_bf16):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": has_amx})
    with torch.autocast("cpu", enabled=is_bf16):
        context = accelerate_attention(torch.zeros(1))
    assert isinstance(context, HeadwiseAttentionMode) == (is_bf16 and not has_amx)
