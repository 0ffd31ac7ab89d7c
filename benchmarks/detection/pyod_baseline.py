"""The detection baseline: PyOD's autoencoder, with tuned hyperparameters."""

import numpy as np
from pyod.models.auto_encoder import AutoEncoder

# Of nine combinations of layer widths, preprocessing, dropout and batch size, this one had the
# highest recall on held-out training images.
HYPERPARAMETERS = {
    "hidden_neuron_list": [256, 64],
    "preprocessing": False,
    "dropout_rate": 0,
    "epoch_num": 10,
    "batch_size": 256,
}


class PyodBaseline:
    """A single autoencoder, with per-class thresholds calibrated on held-out images.

    It has no router, so `detector`, the model under comparison, classifies unlabeled images.
    """

    def __init__(self, training, detector, false_positive_rate, seed):
        self._detector = detector
        calibration_indices, fit_indices = np.split(
            np.random.default_rng(seed).permutation(len(training.images)),
            [len(training.images) // 5],
        )
        self._network = AutoEncoder(random_state=seed, verbose=0, **HYPERPARAMETERS)
        self._network.fit(_flatten_images(training.images[fit_indices]))
        images, labels = training.select_rows(calibration_indices)
        errors, quantile = self._compute_errors(images), 1 - false_positive_rate
        self._thresholds = np.array(
            [np.quantile(errors[labels == label], quantile) for label in np.unique(labels)]
        )

    def flag_outliers(self, images, labels=None):
        labels = self._detector.score(images).label if labels is None else labels
        return self._compute_errors(images) > self._thresholds[labels]

    def _compute_errors(self, images):
        return self._network.decision_function(_flatten_images(images))


def _flatten_images(images):
    return images.reshape(len(images), -1).astype(np.float32) / 255
