"""The verdict on a model, which training stores in the manifest's `training` section."""

from msgspec import Struct

from oddsift.schema.manifest import Manifest

VERDICT_KEY = "verdict"


class TrainingVerdict(Struct, frozen=True, omit_defaults=True):
    """Recall is measured at the routed thresholds that training set."""

    synthetic_recall: float
    false_alarm_interval: list[float]
    outlier_recall: float | None = None
    failure: str | None = None
    """Why the model is near chance, with the likely cause and the remedy."""


def get_training_failure(manifest: Manifest) -> str | None:
    """Return None for a sound model, and for one from a release that stored no verdict."""
    verdict = manifest.training.get(VERDICT_KEY)
    return verdict.get("failure") if isinstance(verdict, dict) else None
