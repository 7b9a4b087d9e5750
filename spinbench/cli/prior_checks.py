"""What is asked of a prior."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from spinbench.bayes.learned_scale import LearnedScale
from spinbench.bayes.network import BayesianNetwork
from spinbench.bayes.traits import jump_in_density
from spinbench.cli.contract_checks import (
    NotApplicableError,
    WrongError,
    keeps_device,
    keeps_dtype,
    require,
)
from spinbench.cli.integration import log_integral
from spinbench.contracts.prior import Prior
from spinbench.errors import InputError, summarize

_DRAWS, _REPEATS, _STANDARD_ERRORS = 20_000, 200, 6
_PRIOR_DRAWS, _ROWS = 400, 50
# What the estimate of a joint integral may be off by, in nats per weight.
_JOINT_TOLERANCE = 0.05


def prior_checks(prior: Prior) -> dict[str, Callable[[], object]]:
    """Each check runs on a network of linear layers, and then on one with a convolution."""
    linear, convolutional = _Checks(prior, False).all(), _Checks(prior, True).all()
    return {title: partial(_on_both, linear[title], convolutional[title]) for title in linear}


def fits_tiny_networks(prior: Prior) -> bool:
    try:
        _Checks(prior, False).network()
    except NotApplicableError:
        return False
    return True


def _on_both(linear: Callable[[], object], convolutional: Callable[[], object]) -> None:
    """A prior may refuse one kind of network, or have nothing to check on it."""
    reasons = []
    for check, where in ((linear, ""), (convolutional, "on a convolution, ")):
        try:
            check()
        except WrongError as wrong:
            raise WrongError(f"{where}{wrong}") from None
        except (NotApplicableError, InputError) as reason:
            reasons.append(reason)
    if len(reasons) == 2:
        raise reasons[0]


class _Checks:
    """The checks of one prior on one tiny network."""

    def __init__(self, prior: Prior, convolutional: bool) -> None:
        self._prior, self._convolutional = prior, convolutional
        self._inputs = torch.ones(2, 2, 3, 3) if convolutional else torch.ones(2, 4)

    def all(self) -> dict[str, Callable[[], object]]:
        return {
            "finite KL and gradients": self._is_finite,
            "the density integrates to 1": self._is_normalized,
            "the KL agrees with the log density": self._kl_agrees,
            "its draws agree with the log density": self._draws_agree,
            "no jump in the density": self._is_continuous,
            "its term on the outputs": self._output_term_is_by_row,
            "its scale can be learned": self._scale_can_be_learned,
            "dtype": lambda: keeps_dtype(self.network(), self._inputs, _draw_and_kl),
            "device": lambda: keeps_device(self.network(), self._inputs, _draw_and_kl),
            "the same draws for the same seed": self._is_seeded,
            "save and load": self._is_restored,
        }

    def network(self, seed: int = 0) -> BayesianNetwork:
        torch.manual_seed(seed)
        if self._convolutional:
            model = nn.Sequential(nn.Conv2d(2, 2, 3), nn.Flatten(), nn.Tanh(), nn.Linear(2, 2))
        else:
            model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2))
        weight = model.get_parameter("0.weight")
        weight.data.mul_(torch.rand_like(weight) < 0.6)
        try:
            inputs = torch.randn(_ROWS, *self._inputs.shape[1:])
            return BayesianNetwork(model, self._prior, init_std=0.2, inputs=inputs)
        except Exception as error:
            # It may be made for real networks. If it fails on those too, the tiny run says so.
            reason = f"it cannot be set up on a tiny network ({summarize(error)})"
            raise NotApplicableError(reason) from error

    def _is_finite(self) -> None:
        for where, mean, rho in (
            ("at the start", None, None),
            ("at a weight of 0", 0.0, None),
            ("at a weight of 50", 50.0, None),
            ("at a weight of -50", -50.0, None),
            ("at an sd of 1e-8", None, -18.42),
        ):
            bnn = self.network()
            for parameter, value in ((bnn.mean, mean), (bnn.rho, rho)):
                if value is not None:
                    parameter.data.fill_(value)
            kl = bnn.kl_of_weights()
            require(kl.isfinite(), f"the KL is {kl.item()} {where}. Work in logs")
            require(kl.requires_grad, "the KL has no gradient. Use torch, and detach nothing")
            kl.backward()
            for name, parameter in (("means", bnn.mean), ("sds", bnn.rho)):
                require(parameter.grad is not None, f"the KL has no gradient for the {name}")
            gradients = [p.grad for p in bnn.parameters() if p.grad is not None]
            require(all(g.isfinite().all() for g in gradients), f"a gradient is not finite {where}")

    def _network_with_density(self) -> BayesianNetwork:
        bnn = self.network().double().eval()
        traits = bnn.prior_traits()
        if not (traits.prior.defines("log_prob") or traits.prior.defines("joint_log_prob")):
            raise NotApplicableError("it defines no log_prob")
        return bnn

    def _is_normalized(self) -> None:
        bnn = self._network_with_density()
        prior, traits, mean = self._prior, bnn.prior_traits(), bnn.mean.detach()
        state = {name: value.detach() for name, value in traits.state.items()}
        joint = partial(prior.joint_log_prob, state=state)
        require(
            joint(mean.expand(2, -1)).shape == (2,), "joint_log_prob must give one value per draw"
        )
        for name in traits.hyperparameters:

            def log_hyperprior(values: Tensor, name: str = name) -> Tensor:
                given = {**state, name: values.view(len(values), *state[name].shape)}
                return prior.log_hyperprior(given)[name].reshape(values.shape)

            mass = _worst_mass(log_hyperprior, state[name].flatten())
            require(abs(mass - 1) < 0.03, f"the hyperprior of {name} integrates to {mass:.3g}")

        advice = "which shifts the KL. Add the normalising constant"
        if traits.factorizes:
            mass = _worst_mass(partial(prior.log_prob, state=state), mean)
            require(abs(mass - 1) < 0.03, f"it integrates to {mass:.3g}, {advice}")
            return
        centers = torch.stack([torch.zeros_like(mean), mean])
        first, second = (log_integral(joint, centers[joint(centers).argmax()]) for _ in range(2))
        tolerance, excess = _JOINT_TOLERANCE * len(mean), (first + second) / 2
        if not abs(first - second) < tolerance:
            raise NotApplicableError("two estimates of its joint integral disagree")
        require(
            abs(excess) < tolerance,
            f"its log density is off by about {excess / len(mean):+.2g} nats a weight, {advice}",
        )

    def _kl_agrees(self) -> None:
        if type(self._prior).kl is Prior.kl:
            raise NotApplicableError("the KL is computed from it")
        if self._prior.kl_covers_hyperprior:
            raise NotApplicableError("its KL is over its hyperparameters too")
        bnn = self._network_with_density().train()
        state, factorizes = bnn.state(), bnn.prior_traits().factorizes
        for rho in (-3.0, -1.0, 1.0):
            bnn.rho.data.fill_(rho)
            q = bnn.posterior()
            own = torch.stack([self._prior.kl(q, state).detach() for _ in range(_REPEATS)])
            draws = q.sample(_DRAWS)
            if factorizes:
                sampled = -q.entropy() - self._prior.log_prob(draws, state)
            else:
                own = own.sum(1, keepdim=True)
                sampled = (-q.entropy().sum() - self._prior.joint_log_prob(draws, state))[:, None]
            sampled = sampled.detach()
            error = (own.var(0) / _REPEATS + sampled.var(0) / _DRAWS).sqrt()
            excess = (own.mean(0) - sampled.mean(0)).abs() - _STANDARD_ERRORS * error
            at = int(excess.argmax())
            posterior = f"N({q.mean[at]:.3f}, {q.std[at]:.3f}²)" if factorizes else "all weights"
            require(
                excess[at] <= 1e-6,
                f"for q = {posterior}, kl gives {own.mean(0)[at]:.4f} and the log density "
                f"{sampled.mean(0)[at]:.4f} ± {error[at]:.4f}. One of them is wrong",
            )

    def _draws_agree(self) -> None:
        """Under any smooth density, E[(w - c) ∂ log p / ∂w] = -1, for each weight and any c."""
        bnn = self._network_with_density()
        traits = bnn.prior_traits()
        if not traits.has_own_draws:
            raise NotApplicableError("they are computed from it")
        if traits.hyperparameters or traits.has_output_term or not traits.has_density:
            raise NotApplicableError("they are not from that density alone")
        draws = torch.stack(list(bnn.prior_weights(_PRIOR_DRAWS))).requires_grad_()
        (slopes,) = torch.autograd.grad(
            self._prior.joint_log_prob(draws, traits.state).sum(), draws
        )
        products = ((draws - draws.median(0).values) * slopes).detach()
        for tensor in bnn.tensors():
            per_draw = products[:, tensor.slice].mean(1)
            error = per_draw.std() / math.sqrt(_PRIOR_DRAWS)
            require(
                (per_draw.mean() + 1).abs() < _STANDARD_ERRORS * error + 0.02,
                f"draw_weights has another spread or shape than the density, in {tensor.name}",
            )

    def _is_continuous(self) -> None:
        self._network_with_density()
        if (place := jump_in_density(self._prior)) is not None:
            raise WrongError(f"it jumps at about ±{place:.2g}, which no gradient shows. Smooth it")

    def _output_term_is_by_row(self) -> None:
        if not self._prior.defines("output_log_prob"):
            raise NotApplicableError("it has none")
        state, outputs = self.network().state(), torch.randn(5, 2).mul(30).requires_grad_()
        values = self._prior.output_log_prob(outputs, state)
        require(values.shape == (5,), f"it must give one value per row, not {(*values.shape,)}")
        require(values.requires_grad, "it has no gradient. Use torch, and detach nothing")
        (slopes,) = torch.autograd.grad(values.sum(), outputs)
        require(slopes.isfinite().all(), "it is not finite for confident outputs. Work in logs")
        require(
            torch.allclose(self._prior.output_log_prob(outputs[:2], state), values[:2]),
            "a row's value depends on the rest of its batch, so minibatches would change the prior",
        )

    def _scale_can_be_learned(self) -> None:
        if self._prior.needs or not self.network().prior_traits().has_density:
            raise NotApplicableError("that is for a density that needs no trained network")
        scaled = _Checks(LearnedScale(written=self._prior), self._convolutional)
        kl = scaled.network().kl_of_weights()
        require(kl.isfinite(), f"the KL is then {kl.item()}. Work in logs")

    def _is_seeded(self) -> None:
        first, second = (_draw_and_kl(self.network(), self._inputs) for _ in range(2))
        require(
            all(map(torch.equal, first, second)),
            "two runs with one seed differ. Draw from torch's global generator",
        )

    def _is_restored(self) -> None:
        def seeded(bnn: BayesianNetwork) -> list[Tensor]:
            torch.manual_seed(1)
            return _draw_and_kl(bnn, self._inputs)

        saved = self.network()
        expected = seeded(saved)
        loaded = self.network(seed=2)
        loaded.load_state_dict(saved.state_dict())
        require(
            all(map(torch.equal, expected, seeded(loaded))),
            "a loaded network differs from the saved one. Return from setup all that it computes",
        )


def _worst_mass(log_density: Callable[[Tensor], Tensor], centers: Tensor) -> float:
    """Of independent elements, the integral that is furthest from 1."""
    # Dense near 0 and near each center, where a prior may be very narrow.
    steps = torch.logspace(-9, 9, 4000, dtype=torch.float64)
    offsets = torch.cat([-steps, steps, torch.linspace(-8, 8, 8001)])[:, None]
    grid = torch.cat([offsets + centers, offsets.expand(-1, len(centers))]).sort(0).values
    masses = torch.trapezoid(log_density(grid).exp().nan_to_num(0.0, 0.0), grid, dim=0)
    return masses[(masses - 1).abs().argmax()].item()


def _draw_and_kl(module: nn.Module, inputs: Tensor) -> list[Tensor]:
    assert isinstance(module, BayesianNetwork)
    outputs = module(inputs)
    return [outputs, module.kl(outputs=outputs, rows=_ROWS)]
