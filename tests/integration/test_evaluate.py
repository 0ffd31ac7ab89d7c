import pytest

from oddsift import Batch, Detector, InputError
from oddsift_trainer.calibration.calibrate import calibrate_model
from oddsift_trainer.evaluation.evaluate import evaluate_model


def test_the_metrics_match_the_detectors_verdicts(model, detector, digits, labels):
    halves = [Batch(digits[:700], labels[:700]), Batch(digits[700:], labels[700:])]
    mirrored = digits[:300, :, ::-1]
    evaluation = evaluate_model(model, halves, {"mirrored": [Batch(mirrored)]})
    claimed, routed, outliers = map(
        detector.score, (digits, digits, mirrored), (labels, None, None)
    )
    *by_class, total = evaluation.false_alarms
    for label, row in enumerate(by_class):
        assert row.labelled.flagged == claimed.outlier[labels == label].sum()
        assert row.unlabelled.rate == routed.outlier[routed.label == label].mean()
    assert (total.asked, total.labelled.rate) == (0.01, claimed.outlier.mean())
    (recall,) = evaluation.outliers
    assert recall.recall == outliers.outlier.mean()
    assert recall.auroc == pytest.approx((outliers.score[:, None] > routed.score).mean(), abs=1e-4)
    assert evaluation.router.accuracy == (routed.label == labels).mean()
    assert evaluation.router.confusion[4][9] == (routed.label[labels == 4] == 9).sum()


def test_a_comparison_counts_the_flags_that_change_in_each_class(model, detector, digits, labels):
    looser = calibrate_model(model, class_rates={7: 0.3})
    change = Detector(looser).score(digits, labels).outlier.astype(int)
    change -= detector.score(digits, labels).outlier
    *by_class, total = evaluate_model(looser, [Batch(digits, labels)], against=model).against.normal
    assert by_class[7].newly_flagged > 20
    for label, row in enumerate(by_class):
        counts = [(change[labels == label] == step).sum() for step in (1, -1)]
        assert [row.newly_flagged, row.no_longer_flagged] == counts
    assert total.images == len(digits)


def test_classes_that_the_data_lacks_have_no_rate(model, digits, labels):
    evaluation = evaluate_model(model, [Batch(digits[labels < 2], labels[labels < 2])])
    assert evaluation.false_alarms[5].labelled.rate is None
    assert evaluation.router.absent == [*range(2, 10)]
    assert evaluate_model(model, [Batch(digits)]).router is None


def test_an_invalid_evaluation_is_refused(model, color_model, digits):
    with pytest.raises(InputError, match="take different input"):
        evaluate_model(model, [Batch(digits)], against=color_model)
    with pytest.raises(InputError, match="no outliers in empty"):
        evaluate_model(model, [Batch(digits)], {"empty": [Batch(digits[:0])]})
