"""Finds image arrays and their label arrays in IDX, .npy and .npz files."""

import re
from dataclasses import dataclass
from pathlib import Path

from oddsift.errors import InputError
from oddsift.readers.stored_arrays import StoredArray, find_arrays
from oddsift.utils.text import escape_surrogates

_IMAGES_KEYWORD = re.compile(r"(?<![a-z])(images?|imgs?|x|data|arr_0)(?![a-z0-9])", re.IGNORECASE)
_LABELS_KEYWORD = re.compile(r"(?<![a-z])(labels?|y|targets?|arr_1)(?![a-z0-9])", re.IGNORECASE)


@dataclass(frozen=True)
class ImageSet:
    source: str
    """The file's path, followed by `:NAME` if an .npz file has several sets."""
    images: StoredArray
    labels: StoredArray | None
    split_name: str = ""


def find_image_sets(path: Path, labels_path: Path | None = None) -> list[ImageSet]:
    """Return the sets in `path`. Labels come from `labels_path`, a sibling IDX file or `path`."""
    source = escape_surrogates(path)
    arrays = find_arrays(path)
    candidates = [
        name
        for name, array in arrays.items()
        if (len(array.shape) > 1 or len(arrays) == 1) and not _LABELS_KEYWORD.search(name)
    ]
    names = [name for name in candidates if _IMAGES_KEYWORD.search(name)] or candidates
    if not names:
        raise InputError(f"{path} has no array named `images` among {sorted(arrays)}")
    if labels_path and len(names) > 1:
        raise InputError(f"{path} has several sets of images, so one labels file is ambiguous")

    label_names = filter(_LABELS_KEYWORD.search, arrays)
    labels_by_split = {_get_split_name(name, _LABELS_KEYWORD): arrays[name] for name in label_names}
    if labels_path := labels_path or _find_idx_labels_file(path):
        labels_by_split = {_get_split_name(names[0], _IMAGES_KEYWORD): _find_labels(labels_path)}
    sets = []
    for name in names:
        split = _get_split_name(name, _IMAGES_KEYWORD)
        set_source = f"{source}:{name}" if len(names) > 1 else source
        sets.append(ImageSet(set_source, arrays[name], labels_by_split.pop(split, None), split))
    if len(sets) == len(labels_by_split) == 1 and sets[0].labels is None:
        return [ImageSet(source, sets[0].images, labels_by_split.popitem()[1])]
    return sets


def select_training_set(sets: list[ImageSet]) -> ImageSet:
    """Return the only set, or the training split of a Keras-style archive."""
    matches = [image_set for image_set in sets if len(sets) == 1 or image_set.split_name == "train"]
    if len(matches) != 1:
        names = ", ".join(image_set.source for image_set in sets)
        raise InputError(f"which images to train on is ambiguous: {names}; name one `x_train`")
    return matches[0]


def _get_split_name(array_name: str, keyword: re.Pattern[str]) -> str:
    """Return "train" for each of `x_train`, `y_train`, `train_images` and `train_labels`."""
    return keyword.sub("", array_name).strip("_- ").lower()


def _find_idx_labels_file(path: Path) -> Path | None:
    """MNIST-style datasets pair `*images-idx3*` with `*labels-idx1*`."""
    name, replaced = re.subn(r"images([-.])idx3", r"labels\1idx1", path.name.removesuffix(".gz"))
    candidates = (path.with_name(name), path.with_name(f"{name}.gz")) if replaced else ()
    return next(filter(Path.is_file, candidates), None)


def _find_labels(path: Path) -> StoredArray:
    arrays = list(find_arrays(path).values())
    if len(arrays) != 1:
        raise InputError(f"a labels file must have one array, and {path} has {len(arrays)}")
    return arrays[0]
