"""Gradient descent for one stage at a time: schedule, optimizer, validation and progress."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, optim

from oddsift.errors import ModelError
from oddsift.schema.model_input import Values
from oddsift_trainer.config.training_config import StageConfig
from oddsift_trainer.data.dataset import Dataset
from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.data.sampler import Sampler
from oddsift_trainer.engine.loss_curves import LossPoint
from oddsift_trainer.engine.training_context import ProgressUpdate, TrainingContext

IterateLosses = Callable[[Sampler], Iterator[Tensor]]

_STEPS_PER_UPDATE = 10
_MAX_CURVE_POINTS, _MIN_STEPS_PER_POINT = 20, 25
_VALIDATION_ROWS = 1024
_EARLY_MOMENTUM_FRACTION = 0.25


class StagePlan(NamedTuple):
    stage: StageConfig
    rows_per_step: int
    step_count: int
    steps_per_epoch: float
    jitter_fraction: float
    """Rises for a small data set, so that its extra steps don't repeat the same images."""


@dataclass(frozen=True)
class TrainingLoop:
    training: Sampler
    validation: Sampler | None
    """Its loss is only reported and selects nothing, so its rows can still set the thresholds."""
    context: TrainingContext

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, preprocess_rows: Callable[[Values], Values], context: TrainingContext
    ) -> Self:
        training, held_out, validation = dataset.training, dataset.held_out, None
        if context.validate:
            rng = RandomGenerator(0, context.rng.device)
            validation = Sampler(preprocess_rows(np.asarray(held_out.rows)), held_out.classes, rng)
        sampler = Sampler(preprocess_rows(np.asarray(training.rows)), training.classes, context.rng)
        return cls(sampler, validation, context)

    def plan_stage(
        self, stage: StageConfig, rows_per_step: int, epoch_sampler: Sampler | None = None
    ) -> StagePlan:
        """Pass `epoch_sampler` if the stage iterates over it, instead of sampling at random."""
        steps_per_epoch = len(self.training) / rows_per_step
        if epoch_sampler:
            steps_per_epoch = math.ceil(len(epoch_sampler) / rows_per_step)
        max_epoch_steps = (stage.max_epoch_rows or math.inf) / rows_per_step
        steps = max(stage.epochs * min(steps_per_epoch, max_epoch_steps), stage.min_steps)
        jitter_fraction = max(1 - stage.epochs * steps_per_epoch / steps, stage.jitter_fraction)
        step_count = math.ceil(self.context.step_fraction * steps)
        return StagePlan(stage, rows_per_step, step_count, steps_per_epoch, jitter_fraction)

    def run_stage(
        self,
        name: str,
        parameters: Sequence[Tensor],
        iterate_losses: IterateLosses,
        plan: StagePlan,
        sampler: Sampler | None = None,
    ) -> None:
        """Take one optimizer step per loss, and then freeze `parameters`."""
        for parameter in parameters:
            parameter.requires_grad_(True)
        optimizer, step_count = _create_optimizer(plan.stage, parameters), plan.step_count
        point_count = min(max(step_count // _MIN_STEPS_PER_POINT, 1), _MAX_CURVE_POINTS)
        point_steps = {step_count * (index + 1) // point_count for index in range(point_count)}
        recent_losses, validation_loss = [], None
        for step, loss in enumerate(
            islice(iterate_losses(sampler or self.training), step_count), 1
        ):
            optimizer.param_groups[0].update(_get_schedule((step - 0.5) / step_count, plan.stage))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            recent_losses.append(loss.detach())
            if step in point_steps:
                mean_loss, recent_losses = _average_losses(name, recent_losses), []
                if self.validation:
                    validation_loss = _compute_validation_loss(
                        name, iterate_losses, self.validation, plan
                    )
                    point = LossPoint(step / plan.steps_per_epoch, mean_loss, validation_loss)
                    self.context.curves.setdefault(name, []).append(point)
            elif step % _STEPS_PER_UPDATE == 0:  # Reading a loss synchronizes with a GPU.
                mean_loss = _average_losses(name, recent_losses[-_STEPS_PER_UPDATE:])
            else:
                continue
            self.context.report_progress(
                ProgressUpdate(name, step, step_count, mean_loss, validation_loss)
            )
        for parameter in parameters:
            parameter.requires_grad_(False).grad = None

    def compute_trimmed_mean(self, losses: Tensor) -> Tensor:
        """Drop the highest `trim_fraction` of `losses` along the last axis, then average."""
        if not (fraction := self.context.trim_fraction):
            return losses.mean()
        kept_count = max(losses.shape[-1] - round(fraction * losses.shape[-1]), 1)
        return losses.topk(kept_count, largest=False).values.mean()


@torch.no_grad()
def _compute_validation_loss(
    name: str, iterate_losses: IterateLosses, sampler: Sampler, plan: StagePlan
) -> float:
    """Use the same rows and noise each time, so that only the parameters differ."""
    sampler.rng.generator.manual_seed(0)
    batch_count = math.ceil(min(_VALIDATION_ROWS, len(sampler)) / plan.rows_per_step)
    return _average_losses(name, list(islice(iterate_losses(sampler), batch_count)))


def _average_losses(name: str, losses: list[Tensor]) -> float:
    if not math.isfinite(mean := torch.stack(losses).mean().item()):
        raise ModelError(
            f"training the {name} diverged: the loss is {mean}. Lower its `learning_rate`. "
            "No model was written."
        )
    return mean


def _get_schedule(progress: float, stage: StageConfig) -> dict[str, float]:
    # One cycle: linear warmup over the first tenth, then cosine decay.
    cycle = min(10 * progress, (1 + math.cos(math.pi * progress)) / 2)
    settings = {"lr": stage.learning_rate * (cycle if stage.schedule == "one_cycle" else 1)}
    if stage.early_momentum is not None and stage.optimizer in ("sgd", "nesterov"):
        is_early = progress < _EARLY_MOMENTUM_FRACTION
        settings["momentum"] = stage.early_momentum if is_early else stage.momentum
    return settings


def _create_optimizer(stage: StageConfig, parameters: Sequence[Tensor]) -> optim.Optimizer:
    """The explicit constants are the reference models', where torch's defaults differ."""
    rate, decay = stage.learning_rate, stage.weight_decay
    match stage.optimizer:
        case "adamw":
            return optim.AdamW(parameters, rate, weight_decay=decay, fused=True)
        case "adagrad":
            return optim.Adagrad(parameters, rate, weight_decay=decay, eps=1e-6)
        case "adadelta":
            return optim.Adadelta(parameters, rate, rho=0.95, weight_decay=decay)
        case "rmsprop":
            return optim.RMSprop(parameters, rate, alpha=0.9, eps=1e-7, weight_decay=decay)
        case "sgd" | "nesterov":
            nesterov = stage.optimizer == "nesterov"
            return optim.SGD(
                parameters, rate, stage.momentum, weight_decay=decay, nesterov=nesterov
            )
