"""A network that is linear in a Gaussian subset of its parameters."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from spinbench import InputError


class Linearized(nn.Module):
    """f(x) + J(x) δ, where δ = `scale` ε on the `chosen` parameters. Each call draws a new δ."""

    chosen: Tensor
    scale: Tensor
    prior_precision: Tensor

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network = network
        size = min(size, sum(parameter.numel() for parameter in self.eligible().values()))
        self.register_buffer("chosen", torch.arange(size))
        self.register_buffer("scale", torch.zeros(size, size))
        self.register_buffer("prior_precision", torch.ones(()))
        register: Callable[..., object] = self.register_load_state_dict_pre_hook
        register(_refuse_other_names)

    def eligible(self) -> dict[str, Tensor]:
        """All but scalars, such as the noise of a regression. `chosen` counts through these."""
        return {name: value for name, value in self.network.named_parameters() if value.dim()}

    def hold(self, chosen: Tensor, curvature: Tensor, prior_precision: float) -> None:
        # Not by Cholesky, which fails when rounding leaves the curvature slightly indefinite.
        values, vectors = torch.linalg.eigh(curvature.cpu().double())
        self.scale.copy_(vectors * (values.clamp(min=0) + prior_precision).rsqrt())
        self.chosen.copy_(chosen)
        self.prior_precision.fill_(prior_precision)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.draw()(inputs)

    def draw(self) -> Callable[[Tensor], Tensor]:
        parameters = self.eligible()
        sizes = [parameter.numel() for parameter in parameters.values()]
        flat = self.scale.new_zeros(sum(sizes))
        flat[self.chosen] = self.scale @ torch.randn_like(self.scale[0])
        shifts = {
            name: part.view_as(parameter)
            for (name, parameter), part in zip(parameters.items(), flat.split(sizes), strict=True)
        }
        return partial(self._shifted, {name: p.detach() for name, p in parameters.items()}, shifts)

    def _shifted(
        self, parameters: dict[str, Tensor], shifts: dict[str, Tensor], inputs: Tensor
    ) -> Tensor:
        def outputs(values: dict[str, Tensor]) -> Tensor:
            result: Tensor = torch.func.functional_call(self.network, values, (inputs,))
            return result

        # The fused attention kernels have no forward derivative.
        with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
            center, change = torch.func.jvp(outputs, (parameters,), (shifts,))[:2]
        total: Tensor = center + change
        return total


def _refuse_other_names(
    module: Linearized, stored: Mapping[str, Tensor], prefix: str, *_: object
) -> None:
    """`chosen` counts through the parameters, whose order a library may change with their names."""
    if any(f"{prefix}network.{name}" not in stored for name in module.eligible()):
        raise InputError(
            "subnetwork-laplace: the fit was stored when the model's parameters had other names. "
            "Install the version of its library that the run used, or run it in a new folder."
        )
