"""Finds the image files in nested directories, and the directories that name classes."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from oddsift.errors import InputError, create_read_error
from oddsift.imaging.signatures import SIGNATURE_BYTES, detect_image_format
from oddsift.readers.file_types import ANOMALY_MAP_SUFFIX, IMAGE_SUFFIXES
from oddsift.schema.labels import Label, LabelEncoder, parse_label

Subpath = tuple[str, ...]
"""The components of a directory's path, relative to the input directory."""

_IGNORED_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
_TRAINING_NAMES, _TEST_PREFIXES = ("train", "training"), ("test", "val", "eval")


def walk_directories(
    root: Path, on_error: Callable[[InputError], None], other_suffixes: Counter[str]
) -> Iterator[tuple[Subpath, list[str]]]:
    """Yield each directory's sorted image file names. Count other files in `other_suffixes`."""
    stack: list[tuple[Subpath, frozenset[tuple[int, int]]]] = [((), frozenset())]
    while stack:
        subpath, ancestors = stack.pop()
        directory = root.joinpath(*subpath)
        try:
            status = directory.stat()
            if (inode := (status.st_dev, status.st_ino)) in ancestors:
                continue  # A symlink cycle.
            file_names, children = _list_directory(directory, other_suffixes)
        except OSError as error:
            on_error(create_read_error(directory, error))
            continue
        if file_names:
            yield subpath, sorted(file_names)
        stack += [((*subpath, name), ancestors | {inode}) for name in sorted(children)[::-1]]


def select_training_directories(subpaths: Collection[Subpath]) -> tuple[list[Subpath], int]:
    """Return the directories to train on, and the index of the component that names the class.

    The siblings of `train` are for evaluation. A sole directory of directories is descended into.
    """
    selected, depth = list(subpaths), 0
    while True:
        names = {path[depth] for path in selected if path[depth:]}
        train_names = [name for name in names if name.lower() in _TRAINING_NAMES]
        train_paths = [path for path in selected if path[depth : depth + 1] == (*train_names,)]
        has_test_split = any(name.lower().startswith(_TEST_PREFIXES) for name in names)
        # With neither a test split nor subdirectories, `train` is a class, as in a vehicle dataset.
        is_split = has_test_split or any(path[depth + 1 :] for path in train_paths)
        if train_names and train_paths and is_split:
            selected = train_paths
        elif len(names) != 1 or not all(path[depth + 1 :] for path in selected):
            return selected, depth
        depth += 1


def label_directories(subpaths: Collection[Subpath], encoder: LabelEncoder) -> dict[Subpath, Label]:
    """Label each directory by its outermost component that names a class.

    A number is not a class if it is next to or below other numbers, such as years or days.
    """

    def find_class(name: str) -> Label | None:
        with suppress(InputError):
            return encoder.resolve_label(parse_label(name))
        return None

    children = defaultdict(set)
    for subpath in subpaths:
        for depth, name in enumerate(subpath):
            children[subpath[:depth]].add(name)
    numeric_parents = {
        parent
        for parent, names in children.items()
        if any(name.isdecimal() and find_class(name) is None for name in names)
    }
    labels = {}
    for subpath in subpaths:
        skip_numbers = False
        for depth, name in enumerate(subpath):
            skip_numbers |= subpath[:depth] in numeric_parents
            if (label := find_class(name)) is not None and not (skip_numbers and name.isdecimal()):
                labels[subpath] = label
                break
    return labels


def _list_directory(directory: Path, other_suffixes: Counter[str]) -> tuple[list[str], list[str]]:
    file_names, subdirectory_names = [], []
    with os.scandir(directory) as entries:
        for entry in entries:
            lower_name = entry.name.lower()
            if lower_name.startswith(".") or lower_name in _IGNORED_NAMES:
                continue
            if _is_directory(entry):
                subdirectory_names.append(entry.name)
            elif lower_name.endswith(ANOMALY_MAP_SUFFIX):
                other_suffixes[ANOMALY_MAP_SUFFIX] += 1
            elif _is_image_file(entry, lower_name):
                file_names.append(entry.name)
            else:
                other_suffixes[Path(lower_name).suffix or "no suffix"] += 1
    return file_names, subdirectory_names


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A symlink loop must not abort the listing of its directory.
        return False


def _is_image_file(entry: os.DirEntry[str], lower_name: str) -> bool:
    """Include unreadable entries, so that they are reported. Exclude pipes, which would block."""
    try:
        if not entry.is_file():
            return not Path(entry).exists()
        if lower_name.endswith(IMAGE_SUFFIXES):
            return True
        with Path(entry).open("rb") as file:
            return detect_image_format(file.read(SIGNATURE_BYTES)) is not None
    except OSError:
        return True
