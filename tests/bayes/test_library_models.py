import pytest
import torch

from spinbench import DataInfo, bayesianize
from spinbench_plugins.models.convolutional import Unet
from support.suites import WEIGHT_PRIORS


@pytest.mark.parametrize("prior", WEIGHT_PRIORS)
def test_the_kl_alone_reaches_every_variational_tensor_of_a_thin_resnet18(prior):
    import timm

    model = timm.create_model("resnet18", num_classes=10, channels=(64, 16, 16, 16))
    bnn = bayesianize(model, prior, init_std=0.05)
    with torch.no_grad():
        bnn.mean.add_(0.01)
    bnn.kl().backward()
    sizes = [model.get_parameter(name).numel() for name in bnn.variational_names()]
    assert len(sizes) == 22
    for parameter in (bnn.mean, bnn.rho):
        assert all(part.abs().sum() > 0 for part in parameter.grad.split(sizes))
    assert all(parameter.grad.abs().sum() > 0 for parameter in bnn.prior_state.parameters())


def test_a_transformers_vit():
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
    config = ViTConfig(image_size=8, patch_size=4, num_hidden_layers=1, num_labels=3, **sizes)
    model, x = ViTForImageClassification(config).eval(), torch.randn(2, 3, 8, 8)
    bnn = bayesianize(model)
    torch.testing.assert_close(bnn.mean_network()(x).logits, model(x).logits)
    draws = bnn.sample(x, 4).logits
    assert draws.shape == (4, 2, 3)
    assert not torch.equal(draws[0], draws[1])
    assert all(bayesianize(model, prior).kl().isfinite() for prior in WEIGHT_PRIORS)


def test_a_unet_on_an_image_that_no_stride_divides():
    model = Unet().build(DataInfo("segmentation", (3, 70, 105), 4)).eval()
    x, bnn = torch.randn(1, 3, 70, 105), bayesianize(model)
    with torch.no_grad():
        torch.testing.assert_close(bnn.mean_network()(x), model(x))
        head = model.segmentation_head
        assert all(bayesianize(head, prior).kl().isfinite() for prior in WEIGHT_PRIORS)
        assert bnn.kl().isfinite()
    draws = bnn.sample(x, 2)
    assert draws.shape == (2, 1, 4, 70, 105)
    assert not torch.equal(*draws)
