"""The Bayesian version of a network."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves, tree_map

from spinbench.bayes.batch_norm import PerDrawStatistics
from spinbench.bayes.copying import plain_copy
from spinbench.bayes.layout import by_unit, find_sites, flatten
from spinbench.contracts.prior import Posterior, Prior, State, Weights
from spinbench.errors import InputError

_ACTIVE_MARGIN = 0.2


class BayesianNetwork(nn.Module):
    """A copy of `model` whose convolution and linear layers are drawn afresh on each call.

    The posterior is N(`mean`, softplus(`rho`)²), both flat vectors. Its means start at the
    weights of `model`. A data-dependent prior is built from `reference`, by default `model` too.
    """

    _dtype_marker: Tensor
    _tensor_share: Tensor
    _shared_std: Tensor | None = None

    def __init__(
        self,
        model: nn.Module,
        prior: Prior,
        *,
        init_std: float = 0.01,
        reference: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if not 0 < init_std < math.inf:
            raise InputError(f"init_std must be a number greater than 0, not {init_std}.")
        self.prior = prior
        self.network = plain_copy(model)
        self._sites = find_sites(self.network)
        self._sizes = tuple(site.shape.numel() for site in self._sites)
        # Each place that holds a variational tensor: its site, its layer and its attribute.
        self._slots = [
            (index, self.network.get_submodule(path), attribute)
            for index, site in enumerate(self._sites)
            for path, _, attribute in (alias.rpartition(".") for alias in site.aliases)
        ]

        mean = flatten(self.network, self._sites)
        sizes = torch.tensor(self._sizes)
        is_bias = torch.tensor([site.is_bias for site in self._sites]).repeat_interleave(sizes)
        weights = Weights(
            values=flatten(
                self.network if reference is None else plain_copy(reference), self._sites
            ),
            is_bias=is_bias.to(mean.device),
            names=self.variational_names(),
            shapes=tuple(site.shape for site in self._sites),
        )
        self.prior_state = _hold(prior.setup(weights)).to(mean.device)
        mean, std = prior.start(self._state()) or (mean, torch.full_like(mean, init_std))
        self.mean = nn.Parameter(mean.detach().clone())
        self.rho = nn.Parameter((std + torch.log(-torch.expm1(-std))).detach())

        share = (1 / sizes.double()).repeat_interleave(sizes).to(mean.dtype).to(mean.device)
        self.register_buffer("_tensor_share", share, persistent=False)
        # An empty buffer follows `.to()`, so draws keep the dtype that the layers compute in.
        first = self.network.get_parameter(self._sites[0].name)
        self.register_buffer("_dtype_marker", first.detach().new_empty(0), persistent=False)
        self._fill([None] * len(self._sites))
        self.training = self.network.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.draw()(*args, **kwargs)

    def draw(self) -> Callable[..., Any]:
        """The network under one draw of its weights, to be called on any number of batches."""
        return self.with_weights(self.prior.sample(self.posterior(), self._state()))

    def with_weights(self, weights: Tensor) -> Callable[..., Any]:
        """The network under the given weights, laid out as `mean` is."""
        return partial(self._call, self._views(weights))

    def posterior(self) -> Posterior:
        std = F.softplus(self.rho) if self._shared_std is None else self._shared_std
        return Posterior(self.mean, std, self._sizes, self.training)

    def kl(self, reduction: Literal["sum", "tensor-mean"] = "sum") -> Tensor:
        """KL(posterior || prior) in nats: summed, or averaged within each tensor and summed."""
        if reduction not in ("sum", "tensor-mean"):
            raise InputError(f"reduction must be 'sum' or 'tensor-mean', not {reduction!r}.")
        terms = self.prior.kl(self.posterior(), self._state())
        if terms.shape != self.mean.shape:
            raise ValueError(
                f"{type(self.prior).__name__}.kl must return one value per weight: "
                f"shape {tuple(self.mean.shape)}, not {tuple(terms.shape)}"
            )
        return terms.sum() if reduction == "sum" else terms.dot(self._tensor_share.to(terms.dtype))

    def sample(self, x: Any, count: int = 30, *, normalize_on: Any = None) -> Any:
        """The outputs of `count` draws in evaluation mode, stacked on a new first axis.

        Gradients are recorded only when `x` requires them. Given a batch of training inputs as
        `normalize_on`, each draw measures its own BatchNorm statistics there.
        """
        if count < 1:
            raise InputError(f"The number of draws must be at least 1, not {count}.")
        wanted = any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in tree_leaves(x))
        with evaluating(self), torch.set_grad_enabled(wanted and torch.is_grad_enabled()):
            draws: Iterator[Callable[..., Any]] = (self.draw() for _ in range(count))
            if normalize_on is not None:
                draws = PerDrawStatistics(self, lambda: [normalize_on]).applied_to(draws)
            outputs = [draw(x) for draw in draws]
        return tree_map(_stack, *outputs)

    def mean_network(self) -> nn.Module:
        """An independent, ordinary module with the posterior mean as its weights."""
        with torch.no_grad():
            views = self._views(self.prior.posterior_mean(self.posterior(), self._state()))
        with self._holding([nn.Parameter(view.clone()) for view in views]):
            return copy.deepcopy(self.network)

    def variational_names(self) -> tuple[str, ...]:
        """The model's parameters that have a posterior, in their order within `mean`."""
        return tuple(site.name for site in self._sites)

    def deterministic_names(self) -> tuple[str, ...]:
        """The model's other parameters, such as those of normalisation layers."""
        return tuple(name for name, _ in self.network.named_parameters())

    def active_share(self) -> float | None:
        """The share of hidden units with an input weight whose sd is over 20 % from the prior's.

        None unless the prior is a zero-mean Gaussian. The last layer counts as the output.
        """
        units = list(self.active_units().values())
        return torch.cat(units).float().mean().item() if units else None

    def active_units(self) -> dict[str, Tensor]:
        """By the name of each hidden layer's weight, whether each unit or channel is active."""
        prior_std = self.prior.centered_std()
        if prior_std is None:
            return {}
        moved = (F.softplus(self.rho.detach()) / prior_std - 1).abs() > _ACTIVE_MARGIN
        parts = moved.split(self._sizes)
        layers = {index: layer for index, layer, _ in self._slots}
        hidden = [(i, site) for i, site in enumerate(self._sites) if not site.is_bias][:-1]
        return {
            site.name: by_unit(layers[i], parts[i].view(site.shape)).any(1) for i, site in hidden
        }

    def extra_repr(self) -> str:
        return f"prior={self.prior!r}, weights={len(self.mean)}"

    def _state(self) -> State:
        holder = self.prior_state
        return {**dict(holder.named_buffers()), **dict(holder.named_parameters())}

    def _views(self, flat: Tensor) -> list[Tensor]:
        parts = flat.to(self._dtype_marker.dtype).split(self._sizes)
        return [part.view(site.shape) for part, site in zip(parts, self._sites, strict=True)]

    def _call(self, views: Sequence[Tensor], /, *args: Any, **kwargs: Any) -> Any:
        with self._holding(views):
            return self.network(*args, **kwargs)

    @contextmanager
    def _holding(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        self._fill(tensors)
        try:
            yield
        finally:
            self._fill([None] * len(tensors))

    def _fill(self, tensors: Sequence[Any]) -> None:
        # What torch.func.functional_call does, without looking every name up on every call.
        for index, layer, attribute in self._slots:
            layer._parameters[attribute] = tensors[index]


@contextmanager
def sharing_stds(networks: Sequence[BayesianNetwork]) -> Iterator[None]:
    """For one backward pass: a draw and the KL use the same softplus, not one each."""
    for network in networks:
        vars(network)["_shared_std"] = F.softplus(network.rho)
    try:
        yield
    finally:
        for network in networks:
            del network._shared_std


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each submodule has its own mode back."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def _hold(tensors: State) -> nn.Module:
    holder = nn.Module()
    for name, tensor in tensors.items():
        # Cloned, as a module lists a tensor that it holds twice under one name only.
        if isinstance(tensor, nn.Parameter):
            holder.register_parameter(name, nn.Parameter(tensor.detach().clone()))
        else:
            holder.register_buffer(name, tensor.detach().clone())
    return holder


def _stack(*outputs: Any) -> Any:
    return torch.stack(outputs) if isinstance(outputs[0], Tensor) else outputs[0]
