"""The models that the benchmarks serve."""

import argparse

from msgspec.structs import replace

from oddsift.artifacts.model_directory import read_model
from oddsift.schema.stored_model import StoredModel
from oddsift_trainer.train import train_model


def create_model_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", help="a model directory (default: train on the demo's sample)")
    return parser


def load_or_train_model(model_directory, sample):
    if model_directory:
        return read_model(model_directory)
    return train_model(sample["train_images"], sample["train_labels"])


def lower_thresholds(model, factor=0.9):
    """Multiply every threshold by `factor`, which changes the model version and every score."""
    thresholds = {
        label: replace(pair, labelled=pair.labelled * factor, routed=pair.routed * factor)
        for label, pair in model.manifest.thresholds.items()
    }
    return StoredModel(replace(model.manifest, thresholds=thresholds), model.weights)
