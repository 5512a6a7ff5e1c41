import pytest
import torch
import torch.nn.functional as F

from probing.probes import dense

pytestmark = pytest.mark.skipif(
    not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="This PyTorch has no oneDNN."
)


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("rows", [128, 161, 191])
def test_onednn_gives_the_values_and_gradients_of_float64(monkeypatch, rows, has_bias):
    monkeypatch.setattr(dense, "onednn_is_faster", lambda: True)
    torch.manual_seed(rows)
    tensors = [torch.randn(rows, 130), torch.randn(140, 300), torch.randn(140)]
    output_gradient = torch.randn(140, rows).T

    def values_and_gradients(linear, dtype):
        vectors, weight, bias = (tensor.detach().to(dtype).requires_grad_() for tensor in tensors)
        # A two-span head multiplies by a slice of its first matrix.
        output = linear(vectors, weight[:, 7:137], bias if has_bias else None)
        output.backward(output_gradient.to(dtype))
        return output, [vectors.grad, weight.grad, bias.grad]

    output, gradients = values_and_gradients(dense.dense, torch.float32)
    assert "OneDnn" in output.grad_fn.next_functions[0][0].name()
    expected = values_and_gradients(F.linear, torch.float64)
    torch.testing.assert_close((output, gradients), expected, check_dtype=False, atol=1e-4, rtol=0)


def test_the_output_may_be_changed_in_place(monkeypatch):
    monkeypatch.setattr(dense, "onednn_is_faster", lambda: True)
    layer = dense.Dense(128, 128)
    output = layer(torch.ones(130, 128))
    output.mul_(2).sum().backward()
    assert torch.equal(layer.weight.grad, torch.full([128, 128], 260.0))
