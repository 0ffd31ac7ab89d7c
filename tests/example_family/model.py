"""The inference half. It has no `error` term, no reconstruction and no shared component."""

import numpy as np
import torch

from oddsift.models.protocol import ModelDetails, ModelOutput
from oddsift.schema.images import convert_to_floats
from oddsift.schema.labels import UNLABELED
from oddsift.schema.tensors import pop_tensor


class NearestMean:
    term_names = ("distance",)
    max_batch_rows = 50
    is_per_class = False

    def __init__(self, means, power, shape, device):
        self.device, self.parameter_count = device, means.size
        self._means, self._power, self._shape = means, power, shape

    def preprocess_rows(self, rows):
        assert 1 <= len(rows) <= self.max_batch_rows
        return convert_to_floats(rows)

    def compute_terms(self, inputs, claimed):
        residuals = inputs[:, None] - torch.tensor(self._means, device=self.device)
        distances = residuals.abs().pow(self._power).mean(2)
        routed = distances.argmin(1)
        classes = torch.where(claimed == UNLABELED, routed, claimed)
        distance = distances.gather(1, classes[:, None]).T
        return ModelOutput(classes, routed, distance.log(), distance[0])

    def compute_embeddings(self, inputs, class_indices):
        return inputs[:, :3]

    def explain_rows(self, rows, class_indices):
        residuals = self.preprocess_rows(rows) - self._means[class_indices]
        return ModelDetails(np.abs(residuals).reshape(-1, *self._shape), reconstruction=None)

    def export_tensors(self):
        return {"means": self._means}


def load_model(manifest, tensors, device):
    means = pop_tensor(tensors, "means", (len(manifest.classes), manifest.input.value_count))
    return NearestMean(means, manifest.network["power"], manifest.input.shape, device)
