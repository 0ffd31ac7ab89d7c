"""The family's preset settings."""

from typing import Annotated, ClassVar, Literal, Self

from msgspec import Meta, field
from msgspec.structs import replace

from oddsift.models.components.architecture import AutoencoderSpec, RouterSpec
from oddsift.models.pixel_autoencoder.architecture import (
    CRITIC_TERMS,
    PIXEL_TERMS,
    CenteringSpec,
    CriticSpec,
    PixelArchitecture,
)
from oddsift.schema.manifest import TermWeights
from oddsift.schema.model_input import CenterDigit, ImageInput, InputSpec
from oddsift_trainer.config.training_config import Count, NonNegative, StageConfig, TrainingConfig
from oddsift_trainer.families.components.config import RoutedConfig, extract_spec

DefectName = Literal["turn", "bend", "stain", "wear", "graft"]
CharacterDefectName = Literal["mirror", "cut", "stroke", "speckle"]


class CriticStage(StageConfig, frozen=True, kw_only=True):
    router_weight: NonNegative
    min_change: Annotated[float, Meta(gt=0, le=1e30)] = field(name="least_change")
    damage: Annotated[dict[DefectName, Count], Meta(min_length=1)]


class CriticConfig(CriticSpec, frozen=True, kw_only=True):
    training: CriticStage


class CenteringConfig(CenteringSpec, frozen=True, kw_only=True):
    """Settings that apply only with the preparation `digit`."""

    critic_weight: Annotated[float, Meta(gt=0, le=10)]
    """Multiplies the weights of the critic's terms, since alignment lowers the residual's value."""
    damage: dict[CharacterDefectName, Count]
    """Synthetic defects per step, in addition to the critic's own."""


class FamilyConfig(RoutedConfig, frozen=True, kw_only=True):
    known_terms: ClassVar = (*PIXEL_TERMS, "other_class", *CRITIC_TERMS)

    critic: CriticConfig | None
    centering: CenteringConfig | None = None

    def __post_init__(self) -> None:
        if (
            self.autoencoder.training.loss == "cross_entropy"
            and self.autoencoder.output != "sigmoid"
        ):
            raise ValueError("cross-entropy needs `output: sigmoid`; otherwise use `loss: mse`")
        activations = [str(layer).lower().split()[1:] for layer in self.router.layers]
        if self.router.pretraining and any(words != ["sigmoid"] for words in activations):
            raise ValueError("`pretraining` needs layers like `500 sigmoid`")
        if self.critic and self.router_stage and not self.critic.features:
            raise ValueError("the critic needs `features` of its own if the router has `training`")
        super().__post_init__()

    @property
    def router_stage(self) -> StageConfig | None:
        is_joint = self.critic and not (self.router.training or self.router.pretraining)
        return None if is_joint else super().router_stage

    @property
    def architecture(self) -> PixelArchitecture:
        critic = self.critic and extract_spec(self.critic, CriticSpec)
        return PixelArchitecture(
            extract_spec(self.autoencoder, AutoencoderSpec),
            extract_spec(self.router, RouterSpec),
            replace(critic, features=None) if critic and not self.router_stage else critic,
            self.centering and extract_spec(self.centering, CenteringSpec),
        )

    @property
    def term_names(self) -> tuple[str, ...]:
        return self.architecture.term_names

    @property
    def term_weights(self) -> dict[str, TermWeights]:
        factor = self.centering.critic_weight if self.centering else 1
        return {
            name: replace(term, weight=term.weight * factor) if name in CRITIC_TERMS else term
            for name, term in super().term_weights.items()
        }

    @property
    def outlier_training_fraction(self) -> float:  # type: ignore[override]
        """Only the critic trains on known defects."""
        return TrainingConfig.outlier_training_fraction if self.critic else 0

    @property
    def stages(self) -> dict[str, StageConfig | None]:
        return super().stages | {"critic": self.critic.training if self.critic else None}

    @property
    def accepts_unlabeled_rows(self) -> bool:
        return self.router.pretraining is not None

    def adapt_to_input(self, input_spec: InputSpec) -> Self:
        if isinstance(input_spec, ImageInput) and isinstance(input_spec.preparation, CenterDigit):
            return self
        return replace(self, centering=None)

    def with_epochs(self, epochs: int) -> Self:
        critic = self.critic and replace(
            self.critic, training=self.critic.training.with_epochs(epochs)
        )
        return replace(super().with_epochs(epochs), critic=critic)
