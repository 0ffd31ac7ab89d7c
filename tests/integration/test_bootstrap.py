"""The publishing step of `oddsift train --bootstrap`."""

from oddsift.queue.models import get_published_version, publish_first_model


def test_publish_first_model_never_replaces_a_model(queue, model, color_model):
    assert publish_first_model(queue, model)
    assert not publish_first_model(queue, color_model)
    assert get_published_version(queue) == model.manifest.version
