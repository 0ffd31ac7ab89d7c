from typing import ClassVar

from oddsift.schema.strict_struct import StrictStruct
from oddsift_trainer.config.training_config import TrainingConfig


class Architecture(StrictStruct, frozen=True):
    power: int


class FamilyConfig(TrainingConfig, frozen=True, kw_only=True):
    known_terms: ClassVar = ("distance",)
    max_image_pixels: ClassVar = 36

    power: int

    @property
    def architecture(self):
        return Architecture(self.power)

    def with_epochs(self, epochs):
        return self
