"""Lists the input image files, given as files or as directories, with their labels."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from oddsift.errors import InputError, create_read_error, format_names
from oddsift.imaging.signatures import IMAGE_FORMATS
from oddsift.readers import directories
from oddsift.readers.chunks import ReadRequest
from oddsift.readers.directories import Subpath, select_training_directories, walk_directories
from oddsift.readers.label_file import LabelFile
from oddsift.readers.progress import ReadProgress
from oddsift.schema.labels import Label

log = logging.getLogger(__name__)

_LABEL_FILE_NAME = "labels.csv"
_LABEL_SEPARATOR = re.compile(r"[-_ .]")

_Labeler = Callable[[Subpath, str], Label | None]  # Takes a file's directory and its path.


class _SilentProgress(ReadProgress):
    """For a preview of the files, which are reported when they are read."""

    def report_error(self, error: InputError) -> None:
        pass


class ImageListing:
    """Walks each directory twice, so that it never stores all the file names."""

    def __init__(self, paths: Sequence[Path], request: ReadRequest) -> None:
        self._request, self._is_silent = request, isinstance(request.progress, _SilentProgress)
        labels_path, label_column = request.options.labels_file, request.options.label_column
        self._label_file = labels_path and LabelFile(labels_path, label_column)
        self._resolve_label = lru_cache(maxsize=4096)(request.resolve_label)
        self.file_count = 0
        self._inputs = []
        for path in paths:
            try:
                subpaths, class_depth = self._select_directories(path)
                labeler = self._create_labeler(path, subpaths, class_depth)
                self._inputs.append((path, subpaths, labeler))
            except InputError as error:
                request.progress.report_error(error)

    def __iter__(self) -> Iterator[tuple[str, Label | None]]:
        labeled_count = 0
        for root, subpaths, labeler in self._inputs:
            for subpath, path in _list_files(root, subpaths):
                try:
                    label = labeler(subpath, path) if labeler else None
                except InputError as error:
                    self._request.progress.report_error(create_read_error(path, error))
                    continue
                labeled_count += label is not None
                yield path, label
        if labeled_count and not self._request.for_training:
            log.info(
                f"{labeled_count:,} of {self.file_count:,} image files have labels, and are scored "
                "as those classes; with --no-labels, the router classifies all of them"
            )

    def _select_directories(self, root: Path) -> tuple[set[Subpath] | None, int]:
        """Return the directories to read (None for a file), and the depth of class directories."""
        if not root.is_dir():
            self.file_count += 1
            return None, 0
        suffixes, report_error = Counter[str](), self._request.progress.report_error
        counts = {
            path: len(names) for path, names in walk_directories(root, report_error, suffixes)
        }
        suffix_names = format_names([*suffixes])
        if not counts:
            hint = f"; pass its other files ({suffix_names}) by name" * bool(suffixes)
            report_error(InputError(f"{root} holds no {IMAGE_FORMATS} files{hint}"))
        elif suffixes and not self._is_silent:
            log.info(f"ignored {suffixes.total():,} other files in {root}: {suffix_names}")
        for_training = self._request.for_training
        selected, depth = select_training_directories(counts) if for_training else ([*counts], 0)
        if len(selected) < len(counts) and not self._is_silent:
            log.info("training only on %s", root.joinpath(*selected[0][:depth]))
        self.file_count += sum(counts[subpath] for subpath in selected)
        return set(selected), depth

    def _create_labeler(
        self, root: Path, subpaths: set[Subpath] | None, depth: int
    ) -> _Labeler | None:
        options, label_encoder = self._request.options, self._request.label_encoder
        if options.ignore_labels:
            return None
        if options.labels_from_names:
            return self._parse_label_from_name
        label_file = self._label_file
        if not label_file and (root / _LABEL_FILE_NAME).is_file():
            label_file = LabelFile(root / _LABEL_FILE_NAME, options.label_column)
        if label_file:
            paths = (path for _, path in _list_files(root, subpaths))
            label_file.check_matches(paths, must_match=bool(subpaths))
            return partial(self._look_up_label, label_file)
        if label_encoder:
            labels = directories.label_directories(subpaths or (), label_encoder)
            return lambda subpath, _: labels.get(subpath)
        if len({bool(subpath[depth:]) for subpath in subpaths or ()}) > 1:
            raise InputError(
                f"{root} has image files both inside and outside its class directories: move "
                "them inside, or pass --no-labels"
            )
        return lambda subpath, _: self._resolve_label("".join(subpath[depth : depth + 1]))

    def _look_up_label(self, label_file: LabelFile, _: Subpath, path: str) -> Label | None:
        label = self._resolve_label(label_file.get_label_text(path))
        if label is None and self._request.for_training:
            raise InputError(f"it has no label in {label_file.path}")
        return label

    def _parse_label_from_name(self, _: Subpath, path: str) -> Label | None:
        """A label ends at a separator, or at trailing digits as in `cat12.png`."""
        stem = Path(path).stem
        if self._request.label_encoder:  # Class names may contain separators: try longest first.
            prefixes = [stem[: match.start()] for match in _LABEL_SEPARATOR.finditer(stem)]
            for prefix in filter(None, [stem, *reversed(prefixes)]):
                with suppress(InputError):
                    return self._request.resolve_label(prefix)
        head, *tail = _LABEL_SEPARATOR.split(stem)
        if not (text := head if tail else head.rstrip("0123456789") or head):
            raise InputError("its name doesn't start with a label")
        return self._request.resolve_label(text)


def sample_image_files(
    paths: Sequence[Path], request: ReadRequest, max_count: int
) -> tuple[list[str], set[Label]]:
    """Return evenly spaced files of those that `request` will read, and all of their labels."""
    listing = ImageListing(paths, replace(request, progress=_SilentProgress()))
    step, sample, labels = 1 + listing.file_count // max_count, [], set()
    for index, (path, label) in enumerate(listing):
        sample += [path] * (index % step == 0)
        labels.add(label)
    return sample, {label for label in labels if label is not None}


def _list_files(root: Path, subpaths: set[Subpath] | None) -> Iterator[tuple[Subpath, str]]:
    if subpaths is None:
        yield (), str(root)
        return
    for subpath, names in walk_directories(root, lambda _: None, Counter()):
        if subpath in subpaths:
            yield from ((subpath, path) for path in _join_paths(root, subpath, names))


def _join_paths(root: Path, subpath: Subpath, names: list[str]) -> Iterator[str]:
    prefix = str(root.joinpath(*subpath, "_"))[:-1]
    return (prefix + name for name in names)
