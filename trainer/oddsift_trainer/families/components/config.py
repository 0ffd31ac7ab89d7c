"""The settings of a router with per-class autoencoders."""

from typing import ClassVar, Literal, Self, TypeVar

from msgspec.structs import fields, replace

from oddsift.models.components.architecture import AutoencoderSpec, RouterSpec
from oddsift.schema.strict_struct import StrictStruct
from oddsift_trainer.config.training_config import StageConfig, TrainingConfig

LossName = Literal["cross_entropy", "mse", "mae"]
_Spec = TypeVar("_Spec", bound=StrictStruct)


class AutoencoderStage(StageConfig, frozen=True, kw_only=True):
    loss: LossName = "mse"


class AutoencoderConfig(AutoencoderSpec, frozen=True, kw_only=True):
    training: AutoencoderStage


class FeatureAutoencoderConfig(AutoencoderConfig, frozen=True, kw_only=True):
    """Autoencoders on an encoder's features."""

    def __post_init__(self) -> None:
        if self.training.loss == "cross_entropy" or self.output != "none":
            raise ValueError("features are unbounded: use `output: none`, and `loss: mse` or `mae`")


class RouterConfig(RouterSpec, frozen=True, kw_only=True):
    training: StageConfig | None = None
    """None trains it jointly with the critic or, if there is none, with a stage's defaults."""
    pretraining: StageConfig | None = None

    @property
    def standalone_stage(self) -> StageConfig:
        """The stage for training the router without the critic."""
        return self.training or StageConfig()


class RoutedConfig(TrainingConfig, frozen=True, kw_only=True):
    # The dense layers' size and the training time grow with the pixel count.
    max_image_pixels: ClassVar[int] = 64 * 64
    outlier_training_fraction: ClassVar[float] = 0
    infers_digit_preparation: ClassVar[bool] = True

    autoencoder: AutoencoderConfig
    router: RouterConfig

    @property
    def router_stage(self) -> StageConfig | None:
        """None if the router has no training stage of its own."""
        return self.router.standalone_stage

    @property
    def stages(self) -> dict[str, StageConfig | None]:
        return {
            "autoencoder": self.autoencoder.training,
            "pretraining": self.router.pretraining,
            "router": self.router.training,
        }

    def with_epochs(self, epochs: int) -> Self:
        training, pretraining = (
            stage and stage.with_epochs(epochs)
            for stage in (self.router_stage, self.router.pretraining)
        )
        autoencoder_stage = self.autoencoder.training.with_epochs(epochs)
        return replace(
            self,
            autoencoder=replace(self.autoencoder, training=autoencoder_stage),
            router=replace(self.router, training=training, pretraining=pretraining),
        )


def extract_spec(config: StrictStruct, spec_type: type[_Spec]) -> _Spec:
    """Return `config` without its training settings."""
    return spec_type(**{field.name: getattr(config, field.name) for field in fields(spec_type)})
