"""The readers' peak memory on long files."""

import tracemalloc

import numpy as np
import pytest

from oddsift.readers.chunks import ReadOptions, ReadRequest
from oddsift.readers.reader import read_chunks
from oddsift.schema.labels import LabelEncoder
from oddsift.schema.model_input import CenterDigit, ImageInput, TableInput
from support import PART_COLUMNS, write_idx

DIGIT_INPUT = ImageInput((28, 28), "dark", CenterDigit(20))


def save_array(path, array):
    {".npy": np.save, ".npz": np.savez_compressed}.get(path.suffix, write_idx)(path, array)


@pytest.mark.parametrize("name", ["a", "a.gz", "a.npy", "a.npz"])
def test_array_peak_memory_is_independent_of_row_count(tmp_path, name):
    def measure_peak_bytes(row_count):
        save_array(tmp_path / name, np.zeros((row_count, 28, 28), np.uint8))
        np.save(labels := tmp_path / "labels.npy", np.zeros(row_count, int))
        tracemalloc.start()
        request = ReadRequest(DIGIT_INPUT, LabelEncoder(tuple(range(10))), ReadOptions(labels))
        chunks = read_chunks([tmp_path / name], request)
        assert sum(len(chunk.labels) for chunk in chunks) == row_count
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    assert measure_peak_bytes(150_000) < 1.1 * measure_peak_bytes(15_000)


def test_csv_peak_memory_is_independent_of_row_count(tmp_path):
    path = tmp_path / "table.csv"

    def measure_peak_bytes(row_count):
        path.write_text(
            "length,mass,clock rate\n" + "".join(f"{n:06}.5,1,2\n" for n in range(row_count))
        )
        tracemalloc.start()
        assert (
            sum(map(len, read_chunks([path], ReadRequest(TableInput(PART_COLUMNS, "kind"), None))))
            == row_count
        )
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    assert 1.1 * measure_peak_bytes(15_000) > measure_peak_bytes(100_000)
