"""The Bayesian version of a network: a Gaussian posterior for weights and hyperparameters."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from spinbench.bayes import selection
from spinbench.bayes.batch_norm import hold_statistics_if_frozen
from spinbench.bayes.copying import plain_copy
from spinbench.bayes.layout import by_unit, find_sites, flatten
from spinbench.bayes.learned_scale import LOG_SCALE, LearnedScale, log_scales
from spinbench.bayes.lending import Lender
from spinbench.bayes.sampling import as_input, checked_count, outputs_of, stack_outputs
from spinbench.bayes.task_network import TaskNetwork, TrainingInputs, offered_inputs
from spinbench.bayes.traits import PriorTraits, draws_from_prior
from spinbench.contracts.posterior import Posterior
from spinbench.contracts.prior import Prior, State
from spinbench.contracts.weights import Weights, WeightTensor
from spinbench.errors import InputError

_Reduction = Literal["sum", "tensor-mean"]
_ACTIVE_MARGIN = 0.2
_HALF_PRECISION = (torch.float16, torch.bfloat16)
_INITIAL_LOG_SPREAD = math.log(0.1)


class BayesianNetwork(nn.Module):
    """A copy of `model` whose Bayesian layers draw their weights afresh on each call.

    Those are the convolution, linear and attention layers, or else the ones that `layers` names.
    `freeze` keeps all the others as they are. The posterior is mean field: N(`mean`,
    softplus(`rho`)²), both flat vectors. Its means start at the weights of `model`. A
    data-dependent prior is built from `reference`, by default `model` too, and the training
    `inputs`, which a run supplies by itself.

    Another variational family is a subclass. It overrides `sample_weights`, `mean_weights` and
    `kl_terms`, and keeps its own tensors in `family_state`.
    """

    integrates_hyperparameters = True
    """False for a family whose `kl_terms` takes them as points, and adds their hyperprior."""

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
        layers: Iterable[str] | None = None,
        freeze: bool = False,
        inputs: Tensor | None = None,
    ) -> None:
        super().__init__()
        if not 0 < init_std < math.inf:
            raise InputError(f"init_std must be a number greater than 0, not {init_std}.")
        self.prior = prior
        self.network = plain_copy(model)
        self.layers = None if layers is None else [layers] if isinstance(layers, str) else [*layers]
        if self.layers is None:
            self._sites = find_sites(self.network)
            selection.warn_of_layers_left_out(self.network, self._sites)
        else:
            chosen = selection.select_bayesian_layers(self.network, self.layers)
            self._sites = find_sites(self.network, chosen)
            if freeze:
                selection.freeze_outside(self.network, self.layers)
            hold_statistics_if_frozen(self.network)
        self._sizes = tuple(site.shape.numel() for site in self._sites)

        mean = flatten(self.network, self._sites)
        shown = self.network if reference is None else plain_copy(reference)
        load = partial((offered_inputs.get() or TrainingInputs()).of, self.network)
        info = model.info if isinstance(model, TaskNetwork) else None
        values = flatten(shown, self._sites)
        state = prior.setup(
            Weights(values, self._sites, load if inputs is None else inputs.clone, info)
        )
        self.prior_state, self._state_names = _module_of(state).to(mean.device), tuple(state)
        mean, std = prior.start(self.state()) or (mean, torch.full_like(mean, init_std))
        self.mean = nn.Parameter(mean.detach().clone())
        self.rho = nn.Parameter((std + torch.log(-torch.expm1(-std))).detach())
        self._uncertain = self._uncertain_hyperparameters()
        self.family_state = _module_of(_spreads(self.state(), self._uncertain))

        sizes = torch.tensor(self._sizes)
        share = (1 / sizes.double()).repeat_interleave(sizes).to(mean.dtype).to(mean.device)
        self.register_buffer("_tensor_share", share, persistent=False)
        # An empty buffer follows `.to()`, so draws keep the dtype that the layers compute in.
        first = self.network.get_parameter(self._sites[0].name)
        self.register_buffer("_dtype_marker", first.detach().new_empty(0), persistent=False)
        self._own_lender = Lender(self.network, self._sites)
        self.training = self.network.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.draw()(*args, **kwargs)

    def draw(self) -> Callable[..., Any]:
        """The network under one draw of its weights, to be called on any number of batches."""
        return self.with_weights(self.sample_weights())

    def with_weights(self, weights: Tensor) -> Callable[..., Any]:
        """The network under the given weights, laid out as `mean` is."""
        if (
            self.training
            and torch.distributed.is_available()
            and torch.distributed.is_initialized()
        ):
            # DistributedDataParallel gives up on parameters that reach the loss by the KL alone.
            weights = weights + sum(0 * each.flatten()[0] for each in self.scale_parameters())
        return partial(self._call, self._views(weights))

    def posterior(self) -> Posterior:
        std = F.softplus(_widened(self.rho)) if self._shared_std is None else self._shared_std
        return Posterior(_widened(self.mean), std, self._sizes, self.training)

    def sample_weights(self) -> Tensor:
        """One flat draw from the posterior."""
        return self.prior.sample(self.posterior(), self.state())

    def mean_weights(self) -> Tensor:
        """The expectation of `sample_weights`."""
        return self.prior.posterior_mean(self.posterior(), self.state())

    def kl_terms(self, state: State) -> Tensor:
        """Each weight's share of the KL from the prior with this `state`."""
        return self.prior.kl(self.posterior(), state)

    def kl(
        self, reduction: _Reduction = "sum", *, outputs: Any = None, rows: int | None = None
    ) -> Tensor:
        """KL(posterior || prior) in nats: summed, or averaged within each tensor and summed.

        A prior's term on the outputs is estimated from a batch's `outputs`, of `rows` in all.
        """
        if not self.prior.defines("output_log_prob"):
            return self.kl_of_weights(reduction)
        if outputs is None or rows is None or reduction != "sum":
            raise InputError(
                "This prior has a term on the outputs. Call kl(outputs=bnn(batch), rows=len(x))."
            )
        return self.kl_of_weights() - rows * self.mean_output_log_prob(outputs)

    def mean_output_log_prob(self, outputs: Any, state: State | None = None) -> Tensor:
        """The prior's term on a batch's outputs, per row."""
        state = self._drawn_state() if state is None else state
        values = self.prior.output_log_prob(outputs, state)
        if values.dim() != 1 or (isinstance(outputs, Tensor) and len(values) != len(outputs)):
            raise InputError(
                f"output_log_prob must return one value per row, not the shape {(*values.shape,)}."
            )
        return values.mean()

    def kl_of_weights(self, reduction: _Reduction = "sum") -> Tensor:
        """As `kl`, without any term on the outputs."""
        if reduction not in ("sum", "tensor-mean"):
            raise InputError(f"reduction must be 'sum' or 'tensor-mean', not {reduction!r}.")
        if self._uncertain:
            drawn = _draw_hyperparameters(
                self.prior, self.state(), self.family_state, self._uncertain
            )
            terms = self.kl_terms(drawn.state) + drawn.kl / len(self.mean)
        else:
            terms = self.kl_terms(self.state())
        if terms.shape != self.mean.shape:
            raise ValueError(
                f"{type(self.prior_traits().written).__name__}.kl must return one value per "
                f"weight: shape {tuple(self.mean.shape)}, not {tuple(terms.shape)}"
            )
        if reduction == "sum":
            return terms.sum()
        if not self.prior_traits().has_kl_per_weight:
            raise InputError("a joint density has no KL for each tensor. Sum the KL instead.")
        if self._tensor_share.dtype in _HALF_PRECISION:
            return torch.stack([part.mean() for part in terms.split(self._sizes)]).sum()
        return terms.dot(self._tensor_share.to(terms.dtype))

    def sample(
        self, x: Any, count: int = 30, *args: Any, normalize_on: Any = None, **kwargs: Any
    ) -> Any:
        """The outputs of `count` draws in evaluation mode, stacked on a new first axis.

        Other arguments go to the model. Gradients are recorded only when an input requires them.
        Given a batch of training inputs as `normalize_on`, each draw measures its own BatchNorm
        statistics there.
        """
        weights = (self.sample_weights() for _ in range(checked_count(count)))
        return self._outputs(weights, normalize_on, x, *args, **kwargs)

    def sample_prior(
        self, x: Any, count: int = 30, *args: Any, normalize_on: Any = None, **kwargs: Any
    ) -> Any:
        """As `sample`, with weights drawn from the prior."""
        weights = self.prior_weights(checked_count(count))
        return self._outputs(weights, normalize_on, x, *args, **kwargs)

    def prior_weights(self, count: int) -> Iterator[Tensor]:
        """`count` flat draws from the prior."""
        return draws_from_prior(self.prior_traits(), count)

    def mean_network(self) -> nn.Module:
        """An independent, ordinary module with the posterior mean as its weights."""
        with torch.no_grad():
            views = self._views(self.mean_weights())
        with self._lender().lending([nn.Parameter(view.clone()) for view in views]):
            return copy.deepcopy(self.network)

    def state(self) -> State:
        """The prior's tensors, as its hooks take them."""
        return {name: _widened(getattr(self.prior_state, name)) for name in self._state_names}

    def prior_traits(self) -> PriorTraits:
        """What the prior offers a method."""
        return PriorTraits(self.prior, self.state(), _widened(self.mean).detach(), self._sizes)

    def learned_scales(self, state: State | None = None) -> dict[str, float]:
        """By each tensor's name, the learned factor on the prior as written, if there is one."""
        if not isinstance(self.prior, LearnedScale):
            return {}
        scales = log_scales(state or self.state()).exp().tolist()
        return dict(zip(self.variational_names(), scales, strict=True))

    def scale_parameters(self) -> list[Tensor]:
        """All that is learned beside the means and the deterministic layers."""
        return [self.rho, *self.prior_state.parameters(), *self.family_state.parameters()]

    def tensors(self) -> tuple[WeightTensor, ...]:
        """Each Bayesian tensor, with its place within `mean`."""
        return self._sites

    def variational_names(self) -> tuple[str, ...]:
        """The model's parameters that have a posterior, in their order within `mean`."""
        return tuple(site.name for site in self._sites)

    def deterministic_names(self) -> tuple[str, ...]:
        """The model's other parameters, such as those of normalisation layers."""
        return tuple(name for name, _ in self.network.named_parameters())

    def is_mean_field(self) -> bool:
        """Whether the weights are drawn from `posterior()` and nothing else."""
        plain = type(self).sample_weights is BayesianNetwork.sample_weights
        return plain and not self.prior_traits().draws_its_own_way

    def active_share(self) -> float | None:
        """The share of hidden units with an input weight whose sd is over 20 % from the prior's.

        None unless the prior is a zero-mean Gaussian. The last layer counts as the output.
        """
        units = list(self.active_units().values())
        return torch.cat(units).float().mean().item() if units else None

    def active_units(self) -> dict[str, Tensor]:
        """By the name of each hidden layer's weight, whether each unit or channel is active."""
        prior_std = self.prior.centered_std()
        if prior_std is None or type(self).sample_weights is not BayesianNetwork.sample_weights:
            return {}
        moved = (F.softplus(self.rho.detach()) / prior_std - 1).abs() > _ACTIVE_MARGIN
        layers = {index: layer for index, layer, _ in self._lender().slots}
        hidden = [(i, site) for i, site in enumerate(self._sites) if not site.is_bias][:-1]
        return {
            site.name: by_unit(layers[i], moved[site.slice].view(site.shape)).any(1)
            for i, site in hidden
        }

    def extra_repr(self) -> str:
        return f"prior={self.prior!r}, weights={len(self.mean)}"

    def _uncertain_hyperparameters(self) -> tuple[str, ...]:
        """Those that get a Gaussian posterior here."""
        traits = self.prior_traits()
        if not self.integrates_hyperparameters:
            return ()
        if traits.written.kl_covers_hyperprior:
            return () if traits.written is self.prior else (LOG_SCALE,)
        return traits.hyperparameters

    def _drawn_state(self) -> State:
        if not self._uncertain:
            return self.state()
        return _draw_hyperparameters(
            self.prior, self.state(), self.family_state, self._uncertain
        ).state

    def _outputs(self, weights: Iterable[Tensor], /, *args: Any, **kwargs: Any) -> Any:
        converted = partial(as_input, network=self.network, like=self._dtype_marker)
        with self._lender().exclusively():
            draws = map(self.with_weights, weights)
            return stack_outputs(*outputs_of(self, draws, converted, *args, **kwargs))

    def _views(self, flat: Tensor) -> list[Tensor]:
        parts = flat.to(self._dtype_marker.dtype).split(self._sizes)
        return [part.view(site.shape) for part, site in zip(parts, self._sites, strict=True)]

    def _call(self, views: Sequence[Tensor], /, *args: Any, **kwargs: Any) -> Any:
        with self._lender().lending(views):
            return self.network(*args, **kwargs)

    def _lender(self) -> Lender:
        # A replica of DataParallel has layers of its own, and the original's attributes.
        if self._own_lender.network is not self.network:
            self._own_lender = Lender(self.network, self._sites)
        return self._own_lender


@contextmanager
def sharing_stds(networks: Sequence[BayesianNetwork]) -> Iterator[None]:
    """For one backward pass: a draw and the KL use the same softplus, not one each."""
    for network in networks:
        vars(network)["_shared_std"] = network.posterior().std
    try:
        yield
    finally:
        for network in networks:
            del network._shared_std


def _module_of(tensors: State) -> nn.Module:
    holder = nn.Module()
    for name, tensor in tensors.items():
        # Cloned, as a module lists a tensor that it holds twice under one name only.
        if isinstance(tensor, nn.Parameter):
            holder.register_parameter(name, nn.Parameter(tensor.detach().clone()))
        else:
            holder.register_buffer(name, tensor.detach().clone())
    holder.register_load_state_dict_pre_hook(_fit_buffers_to_stored)
    return holder


def _fit_buffers_to_stored(
    holder: nn.Module, stored: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """An empty tensor need not be stored, and one made from stand-in inputs has other rows."""
    for name, buffer in list(holder.named_buffers()):
        if not buffer.numel():
            stored.setdefault(prefix + name, buffer)
        elif prefix + name in stored:
            setattr(holder, name, buffer.new_empty(stored[prefix + name].shape))


def _widened(tensor: Tensor) -> Tensor:
    """In at least single precision, as a KL overflows half precision."""
    return tensor.float() if tensor.dtype in _HALF_PRECISION else tensor


class _HyperDraw(NamedTuple):
    """A prior's state with its hyperparameters drawn, and that draw's estimate of their KL."""

    state: State
    kl: Tensor


def _spreads(state: State, names: Sequence[str]) -> State:
    """The log sd of each named hyperparameter's posterior, at its start."""
    return {
        f"{name}_log_spread": nn.Parameter(torch.full_like(state[name], _INITIAL_LOG_SPREAD))
        for name in names
    }


def _draw_hyperparameters(
    prior: Prior, state: State, holder: nn.Module, names: Sequence[str]
) -> _HyperDraw:
    """`holder` has the parameters that `_spreads` made."""
    drawn, entropies = dict(state), []
    for name in names:
        log_spread = getattr(holder, f"{name}_log_spread").to(state[name].dtype)
        drawn[name] = state[name] + log_spread.exp() * torch.randn_like(log_spread)
        entropies.append((log_spread + 0.5 * math.log(2 * math.pi * math.e)).sum())
    densities = prior.log_hyperprior(drawn)
    log_densities = [densities[name].sum() for name in names]
    return _HyperDraw(drawn, -torch.stack([*entropies, *log_densities]).sum())
