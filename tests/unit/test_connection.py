"""Validation of the Redis URL."""

import pytest

from oddsift import Client, InputError


@pytest.mark.parametrize(
    "url",
    [
        "redis://user:hunter2/x@localhost",
        "redis://:2222/hunter2@localhost",
        "redis://:x@hunter2/y@localhost",
        "redis://hunter2?x@localhost",
        "redis://hunter2#x@localhost",
        "unix://:x/hunter2@/redis.sock",
        "redis://localhost?pasword=hunter2",
        "rediss://:hunter2@localhost?ssl_cert_reqs=hunter2",
        "hunter2@localhost",
    ],
)
def test_malformed_url_error_omits_the_password(url):
    with pytest.raises(InputError, match="malformed") as error:
        Client(url)
    assert "hunter2" not in str(error.value)
