"""The family's preset settings."""

from typing import Any, ClassVar

import numpy as np

from oddsift.models.components.architecture import AutoencoderSpec, RouterSpec
from oddsift.models.standardized_autoencoder.architecture import StandardizedArchitecture
from oddsift_trainer.families.components.config import RoutedConfig, extract_spec

_MAX_TIE_Z_SCORE = 3


class FamilyConfig(RoutedConfig, frozen=True, kw_only=True):
    known_terms: ClassVar = StandardizedArchitecture.term_names
    accepts_tables: ClassVar[bool] = True

    critic: object = None
    centering: object = None
    """Ignored. A configuration that changes `scaling` inherits it from its preset."""

    def __post_init__(self) -> None:
        if self.autoencoder.training.loss == "cross_entropy":
            raise ValueError(
                "cross-entropy on standardized values gives negative, meaningless losses: "
                "use MSE, with `loss: mse` and `output: none`"
            )
        if self.router.pretraining:
            raise ValueError("`pretraining` needs `scaling: unit`")
        _ = self.architecture  # Its constructor validates `output` and `binarise_above`.
        if self.critic is not None:
            raise ValueError("`scaling: standard` needs `critic: null`")
        super().__post_init__()

    @property
    def architecture(self) -> StandardizedArchitecture:
        return StandardizedArchitecture(
            extract_spec(self.autoencoder, AutoencoderSpec), extract_spec(self.router, RouterSpec)
        )

    def get_min_term_scale(self, term_name: str, center: Any) -> Any:
        # With few columns, the router's margin can be nearly constant. A row between two classes
        # would then get such a large z-score that its threshold masked the other terms.
        tie_scale = abs(center) / _MAX_TIE_Z_SCORE if term_name == "other_class" else 0
        return np.maximum(super().get_min_term_scale(term_name, center), tie_scale)
