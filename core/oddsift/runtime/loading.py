"""Loads a stored model of any family onto a device."""

import numpy as np
import torch

from oddsift.artifacts.weights import RECORD_PREFIX, decode_weights
from oddsift.errors import ModelError
from oddsift.models.components.precision import use_full_precision
from oddsift.models.registry import get_model_loader
from oddsift.runtime.scoring import Scorer, TermStatistics
from oddsift.schema.stored_model import StoredModel
from oddsift.schema.tensors import check_tensor, pop_tensor


def load_scorer(stored: StoredModel, device: torch.device) -> Scorer:
    manifest, tensors = stored.manifest, decode_weights(stored)
    for name, tensor in tensors.items():
        check_tensor(name, tensor, np.isfinite(tensor), "a finite value")
    model_tensors = {
        name: tensor
        for name, tensor in tensors.items()
        if not (name.startswith(RECORD_PREFIX) or name in TermStatistics._fields)
    }
    with use_full_precision(device):  # A loader may multiply layers' weights together.
        model = get_model_loader(manifest.family)(manifest, model_tensors, device)

    required_terms = [*manifest.terms, *("error" for term in manifest.terms.values() if term.error)]
    if unknown := [name for name in required_terms if name not in model.term_names]:
        raise ModelError(f"the manifest is invalid: this `network` has no term `{unknown[0]}`")
    shape = (len(manifest.classes), len(model.term_names))
    statistics = TermStatistics(
        pop_tensor(tensors, "term_center", shape),
        pop_tensor(tensors, "term_scale", shape, is_scale=True),
    )
    return Scorer(model, manifest.terms, statistics, manifest.input.shape, manifest.frame_checks)
