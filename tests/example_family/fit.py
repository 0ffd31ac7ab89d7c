import numpy as np

from example_family.model import NearestMean
from oddsift import InputError
from oddsift.schema.images import convert_to_floats


def check_config(dataset, config):
    if len(dataset.input_spec.shape) != 2:
        raise InputError("nearest_mean needs grayscale images")


def fit_model(dataset, config, context):
    class_rows = dataset.training.split_by_class(convert_to_floats(dataset.training.rows))
    means = np.stack([rows.mean(0) for rows in class_rows])
    return NearestMean(means, config.power, dataset.input_spec.shape, context.rng.device)
