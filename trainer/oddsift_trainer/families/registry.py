"""Maps a model family to its training package, which is imported on first use."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from oddsift_trainer.config.training_config import TrainingConfig

if TYPE_CHECKING:  # These import torch, which validating a configuration doesn't need.
    from oddsift.models.protocol import AnomalyModel
    from oddsift_trainer.data.dataset import Dataset
    from oddsift_trainer.engine.training_context import TrainingContext

FAMILY_PACKAGES = {
    "crop_autoencoder": "oddsift_trainer.families.crop_autoencoder",
    "patch_autoencoder": "oddsift_trainer.families.patch_autoencoder",
    "pixel_autoencoder": "oddsift_trainer.families.pixel_autoencoder",
    "standardized_autoencoder": "oddsift_trainer.families.standardized_autoencoder",
}


class FitModule(Protocol):
    """A package's `fit` module. `config` is an instance of its `config.FamilyConfig`."""

    def check_config(self, dataset: "Dataset", config: Any) -> None:
        """Raise InputError, before any training, if `config` doesn't suit `dataset`."""

    def fit_model(
        self, dataset: "Dataset", config: Any, context: "TrainingContext"
    ) -> "AnomalyModel": ...


def get_config_type(family: str) -> type[TrainingConfig]:
    config_type: type[TrainingConfig] = resolve_name(
        f"{FAMILY_PACKAGES[family]}.config:FamilyConfig"
    )
    return config_type


def get_fit_module(family: str) -> FitModule:
    module: FitModule = resolve_name(f"{FAMILY_PACKAGES[family]}.fit")
    return module
