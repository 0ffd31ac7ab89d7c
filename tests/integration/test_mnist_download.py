import gzip
import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from oddsift import SetupError
from oddsift.artifacts.model_directory import read_model
from oddsift_trainer.data import mnist
from support import get_shared_dataset, run_oddsift


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    directory, requests = tmp_path / "mirror", []
    directory.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield SimpleNamespace(directory=directory, url=url, requests=requests)
        server.shutdown()


@pytest.fixture
def small_files(mirror, monkeypatch):
    for name in mnist.CHECKSUMS:
        (mirror.directory / f"{name}.gz").write_bytes(gzip.compress(name.encode()))
        monkeypatch.setitem(mnist.CHECKSUMS, name, hashlib.sha256(name.encode()).hexdigest())


def test_train_mnist_downloads_the_real_files_once(mirror, tmp_path):
    shutil.copytree(
        get_shared_dataset("mnist"),
        mirror.directory,
        dirs_exist_ok=True,
        copy_function=shutil.copyfile,
    )
    env = {"ODDSIFT_MNIST_URL": mirror.url, "ODDSIFT_CACHE": str(tmp_path / "cache")}
    run_oddsift("train", "mnist", "--out", tmp_path / "model", "--epochs", 1, env=env)
    training = read_model(tmp_path / "model").manifest.training
    assert training["images"] + training["held_out_images"] == 60_000
    mnist.fetch_mnist(mirror.url, tmp_path / "cache")
    assert len(mirror.requests) == 2


@pytest.mark.usefixtures("small_files")
def test_only_a_damaged_cache_is_downloaded_again(mirror, tmp_path):
    path = mnist.fetch_mnist(mirror.url, tmp_path / "cache")
    path.write_bytes(b"damaged")
    assert mnist.fetch_mnist(mirror.url, tmp_path / "cache").read_text() == path.name
    assert len(mirror.requests) == 3


@pytest.mark.usefixtures("small_files")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"other data", mtime=0), "does not match"),
        (gzip.compress(b"other data", mtime=0)[:-9], "ended before"),
        (b"<html>Sign in</html>", "Not a gzipped file"),
        (None, "404"),
    ],
)
def test_a_bad_download_is_an_error_and_is_not_cached(mirror, tmp_path, content, cause):
    served = mirror.directory / "train-images-idx3-ubyte.gz"
    served.write_bytes(content) if content else served.unlink()
    with pytest.raises(SetupError, match=cause):
        mnist.fetch_mnist(mirror.url, tmp_path / "cache")
    assert not list((tmp_path / "cache" / "mnist").iterdir())
