"""The family's `network` section and its term names."""

from typing import ClassVar

from oddsift.models.components.architecture import RoutedArchitecture


class StandardizedArchitecture(RoutedArchitecture, frozen=True):
    term_names: ClassVar = ("error", "odd_value", "odd_combination", "other_class")

    def __post_init__(self) -> None:
        if self.router.binarize_above is not None or self.autoencoder.output != "none":
            raise ValueError(
                "standardized values are outside 0..1, so they need `output: none` in the "
                "autoencoder, `critic: null`, and no `binarise_above`"
            )
