import numpy as np

from oddsift import Batch
from oddsift.readers.image_sets import find_image_sets
from support import get_shared_dataset, read_metric, wait_until


def test_all_of_mnist_gets_the_detectors_verdicts_and_is_counted(client, worker, detector):
    sets = [
        find_image_sets(path)[0] for path in sorted(get_shared_dataset("mnist").glob("*-images-*"))
    ]
    images = np.concatenate([image_set.images.read_array() for image_set in sets])
    claims = np.concatenate([image_set.labels.read_array() for image_set in sets]).astype(int)
    assert len(images) == 70_000
    rng = np.random.default_rng(0)
    claims[rng.random(len(claims)) < 0.5] = -1
    ends = rng.choice([1, 7, 32, 256, 4096], 600, p=[0.4, 0.2, 0.2, 0.18, 0.02]).cumsum()
    chunks = np.split(np.arange(len(images)), ends[ends < len(images)])

    results = list(client.stream([Batch(images[chunk], claims[chunk]) for chunk in chunks]))
    expected = detector.score(images, claims)
    for field in ("label", "mse", "score", "outlier", "reason"):
        actual = np.concatenate([getattr(verdicts, field) for verdicts in results])
        np.testing.assert_array_equal(actual, getattr(expected, field), field)

    url = worker.metrics_url
    wait_until(lambda: read_metric(url, "oddsift_jobs_total", outcome="finished") == [len(chunks)])
    for digit in range(10):
        flags = expected.outlier[expected.label == digit]
        assert read_metric(url, "oddsift_images_scored_total", label=str(digit)) == [len(flags)]
        assert read_metric(url, "oddsift_outliers_total", label=str(digit)) == [flags.sum()]
    streamed = np.array([outlier.pixels for outlier in client.outliers(timeout=0)])
    np.testing.assert_array_equal(streamed, images[expected.outlier])
