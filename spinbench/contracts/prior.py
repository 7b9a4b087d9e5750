"""The contract of a prior."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, TypeAlias

from torch import Tensor

from spinbench.contracts.plugin import Plugin
from spinbench.contracts.posterior import Posterior
from spinbench.contracts.weights import Weights

State: TypeAlias = Mapping[str, Tensor]
"""The tensors that a prior's `setup` returned, on the network's device."""

_KL_DRAWS = 10
_DENSITY = ("log_prob", "joint_log_prob")
# What a subclass does not inherit, if it replaces a member from which that was derived.
_DERIVED_FROM = {
    "joint_log_prob": ("log_prob",),
    **dict.fromkeys(("kl", "kl_covers_hyperprior", "centered_std"), _DENSITY),
    **dict.fromkeys(("sample", "posterior_mean"), _DENSITY),
    "draw_weights": (*_DENSITY, "log_hyperprior", "kl"),
}


class Prior(Plugin):
    """A probability density over the weights of a network.

    Define `log_prob` if the weights are independent, or else `joint_log_prob`. Nothing more is
    needed: every method that can use a density then works. In all the hooks, the last axis of `w`
    runs over the weights, laid end to end, and any axes before it run over draws.
    """

    needs: ClassVar[Literal["dense", "pruned", "pretrained"] | None] = None
    """The trained network that `setup` is shown. The first two mark a prior as data-dependent.

    The third has the weights that the model came with, and zeros in a new head.
    """

    factorizes: ClassVar[bool] = True
    """Whether the weights are independent, given `state`. Defining `joint_log_prob` denies it."""

    kl_covers_hyperprior: ClassVar[bool] = False
    """True if `kl` brings its own posterior of the hyperparameters, and includes their terms."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Drops the inherited shortcuts that were made for another density than this class's."""
        super().__init_subclass__(**kwargs)
        depth = {name: n for n, base in reversed([*enumerate(cls.__mro__)]) for name in vars(base)}
        derived_from = dict(_DERIVED_FROM)
        if cls.kl_covers_hyperprior:
            derived_from |= dict.fromkeys(
                ("kl", "kl_covers_hyperprior"), (*_DENSITY, "log_hyperprior")
            )
        for member, sources in derived_from.items():
            is_stale = min(depth[source] for source in sources) < depth[member]
            keeps_its_kl = member == "kl_covers_hyperprior" and cls.kl is not Prior.kl
            if is_stale and not keeps_its_kl and getattr(cls, member) is not getattr(Prior, member):
                setattr(cls, member, getattr(Prior, member))

    # The density.

    def setup(self, weights: Weights) -> State:
        """Tensors to keep with the network. Those that are `nn.Parameter`s are learned."""
        return {}

    def log_prob(self, w: Tensor, state: State) -> Tensor:
        """The normalised log density of each element of `w`."""
        raise NotImplementedError(f"{type(self).__name__} defines no log_prob")

    def joint_log_prob(self, w: Tensor, state: State) -> Tensor:
        """The normalised log density of all the weights together: `w` less its last axis."""
        return self._checked_log_prob(w, state).sum(-1)

    def log_hyperprior(self, state: State) -> Mapping[str, Tensor]:
        """By the name of a parameter in `state`, the log density of each of its elements.

        Those parameters are the hyperparameters, which methods integrate over. A parameter
        without a hyperprior is fitted to the data, and marks the prior as data-dependent.
        """
        return {}

    def output_log_prob(self, outputs: Tensor, state: State) -> Tensor:
        """One value for each row of the network's outputs. Those of all the training rows are added
        to the log prior, which is then no longer normalised.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no output_log_prob")

    # Shortcuts, none of which changes what the prior is.

    def kl(self, q: Posterior, state: State) -> Tensor:
        """Each weight's share of KL(q || prior). By default: exact entropy, and 10 draws."""
        draws = q.sample(_KL_DRAWS)
        if type(self).joint_log_prob is Prior.joint_log_prob:
            return -q.entropy() - self._checked_log_prob(draws, state).mean(0)
        joint = self.joint_log_prob(draws, state)
        self._check_shape("joint_log_prob", "one value per draw", joint, draws[:, 0])
        return -q.entropy() - joint.mean() / len(q.mean)

    def draw_weights(self, like: Tensor, state: State) -> Tensor:
        """One flat draw from the prior, hyperparameters included, in the shape of `like`.

        Without it, the core draws from the density, which it can if the weights are independent.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no draw_weights")

    def weight_scales(self, state: State) -> Tensor | None:
        """The scale that the hyperparameters give each weight. Samplers move weights over it.

        Without it they have to enter a narrow funnel wherever a scale is small.
        """
        return None

    def centered_std(self) -> float | None:
        """The sd of a prior that is one zero-mean Gaussian, for which active units are counted."""
        return None

    # For a prior that brings a variational posterior of its own, such as one with gates.

    def sample(self, q: Posterior, state: State) -> Tensor:
        """One draw of the weights for a forward pass. Only mean-field methods take an override."""
        return q.sample()

    def posterior_mean(self, q: Posterior, state: State) -> Tensor:
        """The expectation of `sample`."""
        return q.mean

    def start(self, state: State) -> tuple[Tensor, Tensor] | None:
        """The means and sds at which q starts, for a prior that insists on its own."""
        return None

    def defines(self, hook: str) -> bool:
        """Whether it has its own version of one of `Prior`'s methods."""
        return getattr(type(self), hook) is not getattr(Prior, hook)

    def _checked_log_prob(self, w: Tensor, state: State) -> Tensor:
        log_prob = self.log_prob(w, state)
        self._check_shape("log_prob", "one value per element of w", log_prob, w)
        return log_prob

    def _check_shape(self, hook: str, wanted: str, result: Tensor, like: Tensor) -> None:
        if result.shape != like.shape:
            raise ValueError(
                f"{type(self).__name__}.{hook} must return {wanted}: "
                f"shape {tuple(like.shape)}, not {tuple(result.shape)}"
            )
