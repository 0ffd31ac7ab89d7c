"""Maps a manifest's `family` to its package, which is imported on first use."""

from pkgutil import resolve_name

from oddsift.errors import ModelError
from oddsift.models.protocol import LoadModel

FAMILY_PACKAGES = {
    "crop_autoencoder": "oddsift.models.crop_autoencoder",
    "patch_autoencoder": "oddsift.models.patch_autoencoder",
    "pixel_autoencoder": "oddsift.models.pixel_autoencoder",
    "standardized_autoencoder": "oddsift.models.standardized_autoencoder",
}


def get_model_loader(family: str) -> LoadModel:
    if family not in FAMILY_PACKAGES:
        raise ModelError(
            f"the manifest has family {family!r}, and this release loads "
            f"{', '.join(FAMILY_PACKAGES)}: upgrade oddsift"
        )
    loader: LoadModel = resolve_name(f"{FAMILY_PACKAGES[family]}.model:load_model")
    return loader
