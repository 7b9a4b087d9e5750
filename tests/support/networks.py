import torch


def set_posterior(bnn, mean, std):
    with torch.no_grad():
        bnn.mean.copy_(torch.as_tensor(mean, dtype=bnn.mean.dtype))
        bnn.rho.copy_(torch.as_tensor(std, dtype=torch.float64).expm1().log())
    return bnn


def constant_layer(count, value):
    """A float64 layer of `count` equal weights."""
    layer = torch.nn.Linear(count, 1, bias=False, dtype=torch.float64)
    torch.nn.init.constant_(layer.weight, value)
    return layer
