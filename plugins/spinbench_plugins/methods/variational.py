"""What the methods that fit a `BayesianNetwork` share."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, ClassVar, Literal, TypeVar, cast

import torch
from torch import Tensor, nn

from spinbench import BayesianNetwork, FitSettings, FitSetup, InputError, Prior, Trainer

FamilyT = TypeVar("FamilyT", bound=BayesianNetwork)

RANDOM_START_STD = 0.1
_REPORTED_KL_REPEATS = 10


class Variational:
    """A method's steps for minimising the NLL plus the KL. It is mixed into a `Method`."""

    reads: ClassVar[Collection[str] | None] = FitSettings.model_fields.keys() - {"noise_rows"}
    fits_output_terms: ClassVar[bool] = True
    runs_on_features: ClassVar[bool] = True

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("dense",) if settings.start == "dense" else ()

    def check_setup(self, setup: FitSetup) -> None:
        if setup.settings.layers and setup.settings.freeze and setup.settings.start == "random":
            raise InputError('fit.freeze would keep untrained layers. Set fit.start = "dense".')
        if setup.settings.kl != "sum" and not untrained(setup).prior_traits().has_kl_per_weight:
            raise InputError('a joint density has no KL for each tensor. Set fit.kl = "sum".')

    def fit(self, module: nn.Module, setup: FitSetup, trainer: Trainer) -> None:
        trainer.train(module, **objective(cast(BayesianNetwork, module), setup, trainer))

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        for _ in range(count):
            yield cast(BayesianNetwork, module).draw()

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        # Averaged because some priors estimate their KL from draws.
        bnn = cast(BayesianNetwork, module)
        values = [bnn.kl_of_weights().item() for _ in range(_REPORTED_KL_REPEATS)]
        return {"kl": sum(values) / _REPORTED_KL_REPEATS, **scale_columns(bnn.learned_scales())}


def objective(bnn: BayesianNetwork, setup: FitSetup, trainer: Trainer) -> dict[str, Any]:
    """The arguments of `Trainer.train` for the KL term that `[fit]` asks for."""
    settings = setup.settings
    divisor = trainer.observations if settings.kl == "sum" else settings.batch_size
    arguments = {
        "penalty": lambda: bnn.kl_of_weights(settings.kl) * (settings.kl_weight / divisor),
        "scales": bnn.scale_parameters(),
    }
    if bnn.prior_traits().has_output_term:
        arguments["output_penalty"] = lambda y: -settings.kl_weight * bnn.mean_output_log_prob(y)
    return arguments


def scale_columns(scales: Mapping[str, float]) -> dict[str, float]:
    return {f"scale/{name.removeprefix('model.')}": scale for name, scale in scales.items()}


def start_posterior(
    setup: FitSetup, family: type[FamilyT], trained: Literal["dense", "pruned"] = "dense"
) -> FamilyT:
    """A posterior at the start that `[fit]` asks for: random, or the `trained` network."""
    prior, settings = cast(Prior, setup.prior), setup.settings
    bnn = family(
        setup.network("fresh" if settings.start == "random" else trained),
        prior,
        init_std=settings.init_std,
        reference=setup.network(prior.needs) if prior.needs else None,
        layers=settings.layers,
        freeze=settings.freeze,
    )
    if settings.start == "random" and prior.start(bnn.state()) is None:
        with torch.no_grad():
            bnn.mean.copy_(RANDOM_START_STD * noise_from_cpu(bnn.mean))
            bnn.rho.add_(noise_from_cpu(bnn.rho), alpha=RANDOM_START_STD)
    return bnn


def noise_from_cpu(like: Tensor) -> Tensor:
    """Standard normal numbers that are the same for every device, as a start has to be."""
    return torch.randn(like.shape, dtype=like.dtype, device="cpu").to(like.device)


def untrained(setup: FitSetup) -> BayesianNetwork:
    """A mean-field network on which a method can check what it is asked to fit."""
    return BayesianNetwork(
        setup.network("fresh"), cast(Prior, setup.prior), layers=setup.settings.layers
    )


def require_gaussian_draws(bnn: BayesianNetwork) -> None:
    if bnn.prior_traits().draws_its_own_way:
        raise InputError(
            "this prior draws its weights in a way of its own, and the method needs Gaussian "
            "draws. Choose another prior, or plain mean-field."
        )


def require_at_most(most: int, bnn: BayesianNetwork, reason: str) -> None:
    if len(bnn.mean) > most:
        raise InputError(
            f"the network has {len(bnn.mean):,} weights, and {reason}. Choose a smaller model, "
            f"name fewer in fit.layers, or raise the method's max_weights from {most}."
        )


def accept_first_release_state(bnn: BayesianNetwork) -> None:
    """The first release stored a family's tensors among the prior's."""
    register: Callable[..., object] = bnn.register_load_state_dict_pre_hook
    register(_move_to_family_state)


def _move_to_family_state(bnn: BayesianNetwork, stored: Any, prefix: str, *_: Any) -> None:
    for name in bnn.family_state.state_dict():
        if name not in bnn.state() and f"{prefix}prior_state.{name}" in stored:
            stored[f"{prefix}family_state.{name}"] = stored.pop(f"{prefix}prior_state.{name}")
