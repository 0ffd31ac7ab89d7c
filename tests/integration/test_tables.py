"""Measurements go through the same detector and the same queue as images."""

import numpy as np
import pytest

from oddsift import Batch, Client, Detector, InputError
from oddsift.queue.models import publish_model
from oddsift.schema.model_input import TableInput
from oddsift_trainer.train import train_model
from support import (
    PART_COLUMNS,
    assert_same_verdicts,
    generate_parts,
)

ROWS, KINDS = generate_parts(3000, seed=1)


@pytest.fixture(scope="module")
def table_detector(table_model):
    return Detector(table_model, "cpu")


def test_normal_rows_pass_at_the_rate_and_faults_are_flagged(table_detector):
    verdicts = table_detector.score(ROWS)
    assert verdicts.outlier.mean() < 0.03
    assert (verdicts.label == KINDS).all()
    assert table_detector.score(ROWS, KINDS[::-1]).outlier[KINDS[::-1] != KINDS].all()
    # The last differs by less than float32 can resolve.
    for fault in (ROWS * [10, 1, 1], ROWS * [1, 1e140, 1], ROWS + np.array([0, 0, 0.1])):
        assert table_detector.score(fault).outlier.all()


def test_normal_values_in_an_anomalous_combination_are_flagged(table_detector):
    verdicts = table_detector.score([[37, 12_900, 1e7], [37, 11_100, 1e7]])
    assert verdicts.outlier.tolist() == [True, False]
    assert verdicts.reason[0] == "odd_combination"


def test_a_score_does_not_depend_on_its_batch(table_detector):
    single_scores = [table_detector.score(row).score[0] for row in ROWS[:40]]
    assert single_scores == table_detector.score(ROWS).score[:40].tolist()


def test_an_explanation_is_in_the_tables_units_and_points_at_the_column(table_detector):
    explanation = table_detector.explain([[40, 12_000, 1e7], [40, 12_000, 1e7 + 0.2]])
    np.testing.assert_allclose(explanation.reconstruction[0], [40, 12_000, 1e7], rtol=0.02)
    assert explanation.error[1].argmax() == 2
    np.testing.assert_allclose(explanation.error.mean(1), explanation.verdicts.mse, rtol=1e-4)


def test_a_column_that_never_varied_passes_until_it_does():
    rows = np.c_[ROWS[:600, 0], np.full(600, 0.1), np.zeros(600), np.arange(600) % 10 == 0]
    detector = Detector(train_model(rows, input_spec=TableInput(("a", "b", "c", "flag"))))
    assert detector.score(rows).outlier.mean() < 0.03
    for change in np.eye(4)[1:3] * 0.01:
        assert detector.score(rows + change).outlier.all()


def test_named_columns_are_matched_here_and_through_the_queue(
    redis_server, queue, start_worker, table_model, table_detector
):
    rows = ROWS[:20] * np.r_[[[9, 1, 1]], np.ones((19, 3))]
    columns = {
        "Clock_Rate": rows[:, 2],
        "note": ["x"] * 20,
        "mass": rows[:, 1],
        "length": rows[:, 0],
    }
    records = [dict(zip(PART_COLUMNS[::-1], row[::-1], strict=True)) for row in rows]
    structured = np.rec.fromarrays(list(columns.values()), names=list(columns))
    publish_model(queue, table_model)
    start_worker()
    with Client(redis_server.url) as client:
        for table in (rows, rows.tolist(), columns, records, structured):
            assert_same_verdicts(table_detector.score(table), table_detector.score(rows))
            assert_same_verdicts(client.result(client.submit(table)), table_detector.score(rows))
        assert next(client.outliers(timeout=0)).pixels.tolist() == rows[0].tolist()


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (np.ones((2, 4)), r"wrong shape \(2, 4\).*'length', 'mass'"),
        ({"length": [1], "mass": [2]}, "no column 'clock rate'"),
        ([[1, 2, 3], [1, None, 3]], "row 1 has nan for 'mass'"),
        ([["1", "2", "x"]], "one table of numbers"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(table_detector, table, cause):
    with pytest.raises(InputError, match=cause):
        table_detector.score(table)


def test_rows_made_for_another_order_of_columns_are_refused(redis_server, queue, table_model):
    publish_model(queue, table_model)
    with Client(redis_server.url) as client:
        client.submit_many([Batch(ROWS[:2], made_for=TableInput(PART_COLUMNS))])
        with pytest.raises(InputError, match="prepare it again"):
            client.submit_many([Batch(ROWS[:2], made_for=TableInput(PART_COLUMNS[::-1]))])


def test_image_files_and_image_presets_are_refused(table_detector):
    with pytest.raises(InputError, match="not image files"):
        table_detector.prepare("a.png")
    with pytest.raises(InputError, match="accurate is for images"):
        train_model(ROWS, input_spec=TableInput(PART_COLUMNS), preset="accurate")
