import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, Any, cast

from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from spinbench import (
    BayesianNetwork,
    FitSettings,
    FitSetup,
    InputError,
    LogPosterior,
    Method,
    Trainer,
)
from spinbench_plugins.methods.langevin import Chains, Dynamics, Langevin
from spinbench_plugins.methods.samples import ROWS_WATCHED, check_sampling
from spinbench_plugins.methods.variational import RANDOM_START_STD, noise_from_cpu

_USUAL_DRAWS, _FEWEST_DRAWS, _USUAL_NUMBERS_KEPT = 100, 8, 2**24
_FEWEST_STEPS, _MOST_STEPS, _ROWS_PER_PASS = 8, 20, 5000
# Long steps reach the posterior sooner, but bias the draws where its curvature varies.
_WARMUP_STEP, _SAMPLING_STEP = 0.1, 0.05
_BYTES = 4
# Choosing which draws to keep makes a list of the steps.
_BYTES_PER_STEP = 40
# On the full batch, warm-up begins as if there were only this many.
_FIRST_OBSERVATIONS = 10
# Position, velocity, mean squared gradient and gradient.
_WORKING_VECTORS = 4


class Sghmc(Method):
    """Stochastic-gradient Hamiltonian Monte Carlo: Langevin dynamics with momentum.

    It needs nothing of a prior but its log density. Chen, Fox and Guestrin, 2014; with the cycles
    of Zhang et al., 2020. `langevin.py` has the equations.
    """

    version = "3"
    reads = (
        *("epochs", "passes", "batch_size", "start", "init_std", "kl", "kl_weight", "batch_norm"),
        *("label_smoothing", "mixup", "cutmix", "mix_probability", "erase", "layers", "freeze"),
        "noise_rows",
    )

    fits_output_terms = True
    runs_on_features = True

    chains: Annotated[int, Field(gt=0, le=1000)] = 4
    temperature: PositiveFloat = 1.0
    step_size: Annotated[float, Field(gt=0, lt=2)] | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = None
    warmup_share: Annotated[float, Field(gt=0, lt=1)] = 0.3
    cycles: Annotated[int, Field(ge=0, le=10_000)] = 0
    full_batch_steps: Annotated[int, Field(gt=0, le=10_000)] | None = None
    kept: Annotated[int, Field(gt=0, le=1_000_000)] | None = None
    memory_gb: PositiveFloat = 2.0

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        # Running statistics would blend the chains. Draws are not independent, so more predict.
        return {"fit": {"kl": "sum", "batch_norm": "per-draw"}, "evaluate": {"samples": 100}}

    def needs(self, settings: FitSettings) -> Collection[str]:
        return ("dense",) if settings.start == "dense" else ()

    def check_setup(self, setup: FitSetup) -> None:
        numbers = LogPosterior(check_sampling(setup)).noise_index + 1
        kept = self._draws_to_keep(numbers)
        gigabytes = self.chains * (kept + _WORKING_VECTORS) * numbers * _BYTES / 1e9
        if gigabytes > self.memory_gb:
            raise InputError(
                f"{self.chains} chains that each keep {kept:,} draws of {numbers:,} numbers need "
                f"{gigabytes:.2g} GB. Lower the method's chains or kept, name fewer in fit.layers, "
                f"or raise its memory_gb from {self.memory_gb:g}."
            )
        settings, rows = setup.settings, setup.rows or 1
        batches = math.ceil(rows / settings.batch_size)
        per_pass = batches if batches > 1 else self._steps_per_pass(rows)
        steps = settings.epochs * settings.passes * per_pass
        if (gigabytes := steps * _BYTES_PER_STEP / 1e9) > self.memory_gb:
            raise InputError(
                f"the schedule of {steps:,} steps needs {gigabytes:,.0f} GB. Lower fit.epochs, "
                f"fit.passes or full_batch_steps, or raise memory_gb from {self.memory_gb:g}."
            )

    def build(self, setup: FitSetup) -> nn.Module:
        prior, settings = setup.prior, setup.settings
        assert prior is not None
        # From anywhere else, a chain would spend its warm-up on reaching so narrow a prior.
        centre = None if prior.needs == "pretrained" else prior.needs
        start = centre or ("fresh" if settings.start == "random" else "dense")
        bnn = BayesianNetwork(
            setup.network(start),
            prior,
            reference=setup.network(prior.needs) if prior.needs else None,
            layers=settings.layers,
            freeze=settings.freeze,
        )
        kept = self._draws_to_keep(LogPosterior(bnn).noise_index + 1)
        chains = Chains(bnn, self.chains, kept, self.temperature, settings.noise_rows)
        coordinates = chains.coordinates()
        for position in chains.position:
            noise = noise_from_cpu(bnn.mean)
            weights = bnn.mean + settings.init_std * noise
            point = coordinates.point_at(RANDOM_START_STD * noise if start == "fresh" else weights)
            position[: len(point)] = point
        return chains

    def fit(self, module: nn.Module, setup: FitSetup, trainer: Trainer) -> None:
        chains = cast(Chains, module)
        full_batch = setup.settings.batch_size >= trainer.observations
        usual_momentum = 0.997 if full_batch else 0.95
        observations = trainer.observations / setup.settings.kl_weight
        dynamics = Dynamics(
            warmup_step_size=self.step_size or _WARMUP_STEP,
            step_size=self.step_size or _SAMPLING_STEP,
            momentum=usual_momentum if self.momentum is None else self.momentum,
            temperature=self.temperature,
            warmup_share=self.warmup_share,
            cycles=self.cycles,
            observations=observations,
            rows=trainer.observations,
            # With minibatches there are too few steps to find the way back.
            first_data_weight=min(1.0, _FIRST_OBSERVATIONS / observations) if full_batch else 1.0,
        )
        langevin = Langevin(chains, dynamics, next(trainer.batches(2)))
        trainer.train(
            chains,
            update=langevin.update,
            after_step=langevin.after_step,
            steps_per_batch=self._steps_per_pass(trainer.observations) if full_batch else 1,
        )
        chains.diagnostics = {
            **chains.eval().mixing(trainer.validation_inputs(ROWS_WATCHED), setup.data),
            "heat": chains.kinetic_temperature() / self.temperature,
        }

    def draws(self, module: nn.Module, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        return cast(Chains, module).draws(count)

    def report(self, module: nn.Module) -> Mapping[str, float | None]:
        return cast(Chains, module).report()

    def _steps_per_pass(self, rows: int) -> int:
        """On the full batch. Unless `full_batch_steps` says, more where a step is cheap."""
        affordable = _ROWS_PER_PASS // rows
        return self.full_batch_steps or min(_MOST_STEPS, max(_FEWEST_STEPS, affordable))

    def _draws_to_keep(self, numbers: int) -> int:
        """For each chain. Unless `kept` says, fewer for a larger network."""
        affordable = _USUAL_NUMBERS_KEPT // (self.chains * numbers)
        return self.kept or min(_USUAL_DRAWS, max(_FEWEST_DRAWS, affordable))
