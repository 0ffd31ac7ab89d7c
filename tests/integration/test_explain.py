import numpy as np

from oddsift import Detector
from oddsift_trainer.train import train_model
from support import assert_same_verdicts


def test_an_explanation_matches_the_verdict(detector, digits, clothes):
    images = np.concatenate([digits[:200], clothes[:50]])
    explanation = detector.explain(images)
    assert_same_verdicts(explanation.verdicts, detector.score(images))
    np.testing.assert_allclose(
        explanation.error, (explanation.reconstruction - images / 255) ** 2, atol=1e-6
    )
    np.testing.assert_allclose(explanation.error.mean((1, 2)), explanation.verdicts.mse, rtol=0.01)
    names, scores = np.array([*explanation.terms]), np.array([*explanation.terms.values()])
    np.testing.assert_array_equal(scores.max(0), explanation.verdicts.score)
    np.testing.assert_array_equal(names[scores.argmax(0)], explanation.verdicts.reason)


def test_the_error_map_locates_the_defect(detector, digits):
    marked = digits[:100].copy()
    marked[:, 1:4, 22:25] = 255
    mean_error = detector.explain(marked).error.mean(0)
    assert (mean_error > 0.5).nonzero()[0].tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert mean_error[1:4, 22:25].min() > 0.5


def test_a_wrong_label_gets_the_predicted_class_as_best_label(detector, digits, labels):
    wrong_labels = (labels + 3) % 10
    explanation = detector.explain(digits, wrong_labels)
    np.testing.assert_array_equal(explanation.verdicts.label, wrong_labels)
    assert (explanation.best_label == labels).mean() > 0.93


def test_a_reconstruction_has_the_shape_and_polarity_of_its_image(color_model, sample):
    color_explanation = Detector(color_model).explain(np.zeros((8, 12, 3), np.uint8), ["blå"])
    assert (color_explanation.reconstruction.shape, color_explanation.error.shape) == (
        (1, 8, 12, 3),
        (1, 8, 12),
    )
    inverted = ~sample["train_images"][:500]
    explanation = Detector(train_model(inverted, epochs=2)).explain(inverted[:10])
    assert explanation.reconstruction[:, 0, 0].min() > 0.9


def test_no_images_have_an_empty_explanation(detector, digits):
    explanation = detector.explain(digits[:0])
    assert (len(explanation), explanation.error.shape) == (0, (0, 28, 28))
