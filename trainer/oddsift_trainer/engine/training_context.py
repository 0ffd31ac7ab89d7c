"""The state of one training run, which is passed to a family's `fit_model`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.engine.loss_curves import LossCurves


class ProgressUpdate(NamedTuple):
    stage: str
    step: int
    step_count: int
    loss: float | None = None
    """None in a stage that only reads images."""
    validation_loss: float | None = None


ProgressCallback = Callable[[ProgressUpdate], None]


@dataclass(frozen=True)
class TrainingContext:
    rng: RandomGenerator
    report_progress: ProgressCallback
    step_fraction: float = 1
    """Scales every stage's step count."""
    trim_fraction: float = 0
    """The fraction of each batch, with the highest losses, that is dropped as possible outliers."""
    validate: bool = True
    curves: LossCurves = field(default_factory=dict)
    """The training loop records each stage's losses here, if `validate` is set."""
