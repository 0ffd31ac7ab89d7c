"""The family's parameters, its `AnomalyModel` and its loader."""

import torch
from torch import Tensor

from oddsift.models.components.networks import RoutedNetworks
from oddsift.models.components.routed_model import RoutedModel
from oddsift.models.protocol import AnomalyModel, ModelOutput
from oddsift.models.standardized_autoencoder.architecture import StandardizedArchitecture
from oddsift.models.standardized_autoencoder.standardizer import Standardizer
from oddsift.schema.images import Shape
from oddsift.schema.manifest import Manifest
from oddsift.schema.model_input import InputSpec, Values
from oddsift.schema.tensors import Tensors, pop_tensor

_TERM_EPSILON = 1e-12  # Stored thresholds depend on it.


class StandardizedNetworks(RoutedNetworks):
    architecture_type = StandardizedArchitecture

    # Each is (classes, values), in standardized units.
    class_center: Tensor
    class_scale: Tensor
    mean_error: Tensor

    def __init__(self, architecture: StandardizedArchitecture, shape: Shape, class_count: int):
        super().__init__(architecture, shape, class_count)
        for name in ("class_center", "class_scale", "mean_error"):
            self.register_buffer(name, torch.empty(class_count, self.value_count))


class StandardizedAutoencoder(RoutedModel):
    networks: StandardizedNetworks

    def __init__(
        self, networks: StandardizedNetworks, standardizer: Standardizer, input_spec: InputSpec
    ) -> None:
        super().__init__(networks, input_spec, clamp_output=False)
        self._standardizer = standardizer
        self.max_batch_rows = min(self.max_batch_rows, self._max_host_rows)  # Also on a GPU.

    def preprocess_rows(self, rows: Values) -> Values:
        return self._standardizer.standardize_rows(super().preprocess_rows(rows))

    def _postprocess_rows(self, outputs: Values) -> Values:
        center, scale = self._standardizer
        return super()._postprocess_rows(outputs * scale + center)

    def compute_terms(self, inputs: Tensor, claimed: Tensor) -> ModelOutput:
        features = self._apply_in_tiles(self._router_features, inputs)
        classes, routed, router_term = self._route_rows(features, claimed)

        networks, groups = self.networks, self._autoencoders.group_rows(classes)
        values, sorted_classes = (rows.index_select(0, groups.order) for rows in (inputs, classes))
        center, scale, mean_error = (
            statistic.index_select(0, sorted_classes)
            for statistic in (networks.class_center, networks.class_scale, networks.mean_error)
        )
        reconstructions = self._autoencoders.reconstruct_groups(inputs, groups, self._tile_rows)
        error = (values - reconstructions).square_()
        max_z_score = ((values - center) / scale).abs_().amax(1)
        mse = error.mean(1)
        # Adding 1 keeps the logarithm from magnifying differences between normal rows.
        ratios = [mse + _TERM_EPSILON, max_z_score + 1, (error / mean_error).mean(1) + 1]
        terms = torch.cat([torch.stack(ratios).log_().index_select(1, groups.inverse), router_term])
        return ModelOutput(classes, routed, terms, mse.index_select(0, groups.inverse))

    def export_tensors(self) -> Tensors:
        statistics = self._standardizer._asdict().items()
        return super().export_tensors() | {f"standardizer.{name}": row for name, row in statistics}


def load_model(manifest: Manifest, tensors: Tensors, device: torch.device) -> AnomalyModel:
    shape = (manifest.input.value_count,)
    standardizer = Standardizer(
        pop_tensor(tensors, "standardizer.center", shape),
        pop_tensor(tensors, "standardizer.scale", shape, is_scale=True),
    )
    networks = StandardizedNetworks.from_tensors(manifest, tensors).to(device)
    return StandardizedAutoencoder(networks, standardizer, manifest.input)
