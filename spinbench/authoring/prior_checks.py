"""What is asked of a prior."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from spinbench.authoring.findings import NotApplicableError, require
from spinbench.authoring.portability import keeps_device, keeps_dtype
from spinbench.bayes.network import BayesianNetwork
from spinbench.contracts.prior import Prior, State

_DRAWS, _REPEATS, _STANDARD_ERRORS = 20_000, 200, 6


class PriorChecks:
    def __init__(self, prior: Prior) -> None:
        self._prior = prior

    def all(self) -> dict[str, Callable[[], object]]:
        inputs = torch.ones(2, 4)
        return {
            "finite KL and gradients": self._is_finite,
            "the density integrates to 1": self._is_normalized,
            "the KL agrees with the log density": self._kl_agrees,
            "dtype": lambda: keeps_dtype(self._network(), inputs, _draw_and_kl),
            "device": lambda: keeps_device(self._network(), inputs, _draw_and_kl),
            "the same draws for the same seed": self._is_seeded,
            "save and load": self._is_restored,
        }

    def _network(self, seed: int = 0) -> BayesianNetwork:
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2))
        weight = model.get_parameter("0.weight")
        weight.data.mul_(torch.rand_like(weight) < 0.6)
        return BayesianNetwork(model, self._prior, init_std=0.2)

    def _is_finite(self) -> None:
        for where, mean, rho in (
            ("at the start", None, None),
            ("at a weight of 0", 0.0, None),
            ("at a weight of 50", 50.0, None),
            ("at a weight of -50", -50.0, None),
            ("at an sd of 1e-8", None, -18.42),
        ):
            bnn = self._network()
            for parameter, value in ((bnn.mean, mean), (bnn.rho, rho)):
                if value is not None:
                    parameter.data.fill_(value)
            kl = bnn.kl()
            require(kl.isfinite(), f"the KL is {kl.item()} {where}. Work in logs")
            require(kl.requires_grad, "the KL has no gradient. Use torch, and detach nothing")
            kl.backward()
            for name, parameter in (("means", bnn.mean), ("sds", bnn.rho)):
                require(parameter.grad is not None, f"the KL has no gradient for the {name}")
            gradients = [p.grad for p in bnn.parameters() if p.grad is not None]
            require(all(g.isfinite().all() for g in gradients), f"a gradient is not finite {where}")

    def _density(self) -> tuple[BayesianNetwork, State]:
        if type(self._prior).log_prob is Prior.log_prob:
            raise NotApplicableError("it defines no log_prob")
        bnn = self._network().double().eval()
        return bnn, bnn.prior_state.state_dict()

    @torch.no_grad()
    def _is_normalized(self) -> None:
        bnn, state = self._density()
        moved = bnn.mean.clone()
        moved[0] += 1
        before, after = (self._prior.log_prob(w, state) for w in (bnn.mean, moved))
        require(before.shape == moved.shape, "log_prob must give one value per element of w")
        if not torch.equal(before[1:], after[1:]):
            raise NotApplicableError("its weights are not independent")
        # Dense near 0 and near each weight, where a prior may be very narrow.
        steps = torch.logspace(-9, 9, 4000, dtype=torch.float64)
        offsets = torch.cat([-steps, steps, torch.linspace(-8, 8, 8001)])[:, None]
        grid = torch.cat([offsets + bnn.mean, offsets.expand(-1, len(bnn.mean))]).sort(0).values
        density = self._prior.log_prob(grid, state).exp().nan_to_num(0.0, 0.0)
        masses = torch.trapezoid(density, grid, dim=0)
        worst = masses[(masses - 1).abs().argmax()].item()
        require(
            abs(worst - 1) < 0.03,
            f"it integrates to {worst:.3g}, which shifts the KL. Add the normalising constant",
        )

    def _kl_agrees(self) -> None:
        if type(self._prior).kl is Prior.kl:
            raise NotApplicableError("the KL is computed from it")
        bnn, state = self._density()
        for rho in (-3.0, -1.0, 1.0):
            bnn.rho.data.fill_(rho)
            q = bnn.train().posterior()
            own = torch.stack([self._prior.kl(q, state).detach() for _ in range(_REPEATS)])
            sampled = (-q.entropy() - self._prior.log_prob(q.sample(_DRAWS), state)).detach()
            error = (own.var(0) / _REPEATS + sampled.var(0) / _DRAWS).sqrt()
            excess = (own.mean(0) - sampled.mean(0)).abs() - _STANDARD_ERRORS * error
            at = int(excess.argmax())
            require(
                excess[at] <= 1e-6,
                f"for q = N({q.mean[at]:.3f}, {q.std[at]:.3f}²), kl gives {own.mean(0)[at]:.4f} "
                f"and log_prob {sampled.mean(0)[at]:.4f} ± {error[at]:.4f}. One of them is wrong",
            )

    def _is_seeded(self) -> None:
        first, second = (_draw_and_kl(self._network(), torch.ones(2, 4)) for _ in range(2))
        require(
            all(map(torch.equal, first, second)),
            "two runs with one seed differ. Draw from torch's global generator",
        )

    def _is_restored(self) -> None:
        def seeded(bnn: BayesianNetwork) -> list[Tensor]:
            torch.manual_seed(1)
            return _draw_and_kl(bnn, torch.ones(2, 4))

        saved = self._network()
        expected = seeded(saved)
        loaded = self._network(seed=2)
        loaded.load_state_dict(saved.state_dict())
        require(
            all(map(torch.equal, expected, seeded(loaded))),
            "a loaded network differs from the saved one. Return from setup all that it computes",
        )


def _draw_and_kl(module: nn.Module, inputs: Tensor) -> list[Tensor]:
    assert isinstance(module, BayesianNetwork)
    return [module(inputs), module.kl()]
