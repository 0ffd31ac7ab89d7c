"""The family's trained parameters: a router, critics and autoencoders on patch features."""

from torch import Tensor, empty

from oddsift.models.components.architecture import parse_layers
from oddsift.models.components.layers import BatchedNetwork
from oddsift.models.components.networks import RoutedNetworks
from oddsift.models.patch_autoencoder.architecture import COARSE_STRIDE, PatchArchitecture
from oddsift.models.patch_autoencoder.features import CRITIC_COUNT, ROUTER_GRID_SIDE, PatchFeatures
from oddsift.schema.images import Shape


class PatchNetworks(RoutedNetworks):
    architecture_type = PatchArchitecture

    fine_center: Tensor
    fine_scale: Tensor
    coarse_center: Tensor
    """One mean for each position, so that a normal part in the wrong position has a high error."""
    coarse_scale: Tensor
    map_center: Tensor
    """The patch level at which the anomaly map is 1."""
    map_scale: Tensor
    """The increase of that level that doubles the anomaly map."""

    def __init__(
        self, architecture: PatchArchitecture, shape: Shape, class_count: int, feature_count: int
    ) -> None:
        # With one class the router is never trained, so one input value is enough.
        router_width = ROUTER_GRID_SIDE**2 * feature_count if class_count > 1 else 1
        super().__init__(architecture, (feature_count,), class_count, (router_width,))
        self.router_width, self.image_size = router_width, architecture.compute_image_size(shape)
        critic_layers = parse_layers([*architecture.critic.layers, 1], (feature_count,))
        self.critics = BatchedNetwork(critic_layers, CRITIC_COUNT)
        grid_size = [side // COARSE_STRIDE for side in self.image_size]
        self.register_buffer("fine_center", empty(CRITIC_COUNT * feature_count))
        self.register_buffer("fine_scale", empty(CRITIC_COUNT * feature_count))
        self.register_buffer("coarse_center", empty(*grid_size, feature_count))
        self.register_buffer("coarse_scale", empty(1))
        self.register_buffer("map_center", empty(1))
        self.register_buffer("map_scale", empty(1))

    def standardize_features(self, features: PatchFeatures) -> PatchFeatures:
        """This overwrites `features`."""
        return PatchFeatures(
            features.fine.sub_(self.fine_center).div_(self.fine_scale),
            features.coarse.sub_(self.coarse_center).div_(self.coarse_scale),
        )
