from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal, cast

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parameters_to_vector

from spinbench import DataInfo, FitSettings, FitSetup, InputError, Method, Trainer, select_layers

_BYTES = 4
# How often laplace-torch holds a batch's Jacobian, and the curvature, at the same time.
_JACOBIAN_COPIES, _CURVATURE_COPIES = 4, 6
_LARGEST_BATCH, _ACTIVATIONS_PER_BATCH = 32, 2**19


class SubnetworkLaplace(Method):
    """A linearised Laplace approximation over `size` of the dense network's parameters.

    They are those of largest variance under a diagonal approximation, or of largest magnitude,
    among those of `fit.layers`.
    Daxberger et al., 2021, through laplace-torch.
    """

    version = "1"
    takes_prior = False
    reads = ("layers",)
    runs_on_features = True

    size: PositiveInt = 1000
    selection: Literal["variance", "magnitude"] = "variance"
    prior_precision: PositiveFloat | Literal["evidence"] = "evidence"
    memory_gb: PositiveFloat = 2.0

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("dense",)

    def check_setup(self, setup: FitSetup) -> None:
        if find_spec("laplace") is None:
            raise InputError("it needs the extra 'laplace'. Run: pip install 'laplace-torch>=0.3'")
        if setup.data.kind == "segmentation":
            raise InputError("it needs a Jacobian for every output, so not for pixels. Remove it.")
        self._batch_size(_unfrozen_in(setup.network("dense"), setup.settings.layers), setup.data)

    def build(self, setup: FitSetup) -> nn.Module:
        return Linearized(
            _unfrozen_in(setup.network("dense").eval(), setup.settings.layers), self.size
        )

    def fit(self, module: nn.Module, setup: FitSetup, trainer: Trainer) -> None:
        # laplace-torch warns about how to call its own predictive, which is not used.
        with warnings.catch_warnings(action="ignore"):
            self._fit(cast(Linearized, module), setup, trainer)

    def _fit(self, linearized: Linearized, setup: FitSetup, trainer: Trainer) -> None:
        from laplace import DiagLaplace, FullSubnetLaplace
        from laplace.curvature import GGNInterface

        network, data = _unfrozen_in(linearized.network, setup.settings.layers), setup.data
        regression, parameters = data.kind == "regression", linearized.eligible().values()
        eligible = [parameter for parameter in parameters if parameter.requires_grad]
        places = torch.cat(
            [torch.full((p.numel(),), p.requires_grad) for p in parameters]
        ).nonzero()
        loader = _Loader(trainer, self._batch_size(network, data), regression)
        noise = network(next(iter(loader))[0])[0, 1].item() if regression else 1.0
        model = _Means(network) if regression else network
        options = {"likelihood": data.kind, "sigma_noise": noise, "backend": GGNInterface}

        if self.selection == "magnitude":
            scores = parameters_to_vector(eligible).detach().abs()
        else:
            diagonal = DiagLaplace(model, **options)
            diagonal.fit(loader)
            scores = -diagonal.H
        chosen = scores.argsort(descending=True, stable=True)[: self.size]
        laplace = FullSubnetLaplace(model, subnetwork_indices=chosen.cpu(), **options)
        laplace.fit(loader)
        if self.prior_precision == "evidence":
            laplace.optimize_prior_precision("glm", "marglik", prior_structure="scalar")
        else:
            laplace.prior_precision = self.prior_precision
        linearized.hold(
            places[chosen.cpu(), 0], laplace.H.detach() / noise**2, float(laplace.prior_precision)
        )

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        for _ in range(count):
            yield cast(Linearized, module).draw()

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        return {"prior_precision": cast(Linearized, module).prior_precision.item()}

    def _batch_size(self, network: nn.Module, data: DataInfo) -> int:
        """laplace-torch runs a backward pass over the whole batch for each output of each row.

        So time and memory grow with the square of the batch, and a large network takes one row.
        """
        parameters = sum(
            parameter.numel() for parameter in network.parameters() if parameter.requires_grad
        )
        activations = _activations(network, data)
        curvature = _CURVATURE_COPIES * min(self.size, parameters) ** 2 * _BYTES / 1e9

        def jacobian(rows: int) -> float:
            per_output = _JACOBIAN_COPIES * parameters + rows * activations
            return rows * data.outputs * per_output * _BYTES / 1e9

        largest = max(1, min(_LARGEST_BATCH, _ACTIVATIONS_PER_BATCH // activations))
        for rows in range(largest, 0, -1):
            if curvature + jacobian(rows) <= self.memory_gb:
                return rows
        raise InputError(
            f"it needs {curvature:.2g} GB for the curvature and {jacobian(1):.2g} GB for one row's "
            f"Jacobian. Raise its memory_gb from {self.memory_gb:g}, lower its size, or choose a "
            "smaller model."
        )


def _unfrozen_in(network: nn.Module, layers: list[str] | None) -> nn.Module:
    """The network, in which only the parameters to choose among want a gradient."""
    network.requires_grad_(False)
    for layer in select_layers(network, layers) if layers else [network]:
        for parameter in layer.parameters():
            parameter.requires_grad_(parameter.dim() > 0)
    return network


def _activations(network: nn.Module, data: DataInfo) -> int:
    """The values that one row leaves for the backward pass."""
    sizes: list[int] = []

    def note(tensor: Tensor) -> None:
        sizes.append(tensor.numel())

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        network.eval()(next(network.parameters()).new_zeros(1, *data.input_shape))
    return sum(sizes)


class _Loader:
    """As much of a DataLoader as laplace-torch uses."""

    def __init__(self, trainer: Trainer, batch_size: int, regression: bool) -> None:
        self._trainer, self._regression = trainer, regression
        self.batch_size, self.dataset = batch_size, range(trainer.observations)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for inputs, targets in self._trainer.batches(self.batch_size):
            floats = inputs / 255 if inputs.dtype == torch.uint8 else inputs
            yield floats, targets[:, None] if self._regression else targets


class _Means(nn.Module):
    """A regression network without its noise sd."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Any:
        return self.network(inputs)[:, :1]


class Linearized(nn.Module):
    """f(x) + J(x) δ, where δ = `scale` ε on the `chosen` parameters. Each call draws a new δ."""

    chosen: Tensor
    scale: Tensor
    prior_precision: Tensor

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network = network
        size = min(size, sum(p.numel() for p in self.eligible().values() if p.requires_grad))
        self.register_buffer("chosen", torch.arange(size))
        self.register_buffer("scale", torch.zeros(size, size))
        self.register_buffer("prior_precision", torch.ones(()))
        register: Callable[..., object] = self.register_load_state_dict_pre_hook
        register(_fit_to_stored)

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
        drawn, shifts, start = self.scale @ torch.randn_like(self.scale[0]), {}, 0
        for name, parameter in parameters.items():
            places, start = self.chosen - start, start + parameter.numel()
            if (is_here := (places >= 0) & (places < parameter.numel())).any():
                shifts[name] = parameter.new_zeros(parameter.shape)
                shifts[name].view(-1)[places[is_here]] = drawn[is_here]
        return partial(self._shifted, {name: parameters[name].detach() for name in shifts}, shifts)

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


def _fit_to_stored(
    module: Linearized, stored: Mapping[str, Tensor], prefix: str, *_: object
) -> None:
    """`chosen` counts through the parameters, whose order a library may change with their names."""
    if any(f"{prefix}network.{name}" not in stored for name in module.eligible()):
        raise InputError(
            "subnetwork-laplace: the fit was stored when the model's parameters had other names. "
            "Install the version of its library that the run used, or run it in a new folder."
        )
    for name in ("chosen", "scale"):
        setattr(module, name, module.get_buffer(name).new_empty(stored[prefix + name].shape))
