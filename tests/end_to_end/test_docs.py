"""Runs the examples in the docs verbatim."""

import base64
import json
import logging
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
from rq import SimpleWorker
from typer.testing import CliRunner

from oddsift_cli.main import app
from support import ROOT, get_shared_dataset, read_doc_examples, run_oddsift, write_images

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_redis_cli_alone_submits_a_batch_and_reads_its_result(
    redis_server, client, worker, detector, digits, clothes, tmp_path
):
    images = np.stack([digits[0], clothes[1]])
    (tmp_path / "digits.raw").write_bytes(images.tobytes())
    program = shutil.which("redis-cli") or shutil.which("valkey-cli")
    wrapper = tmp_path / "redis-cli"
    wrapper.write_text(
        f'#!/bin/sh\nexec {shlex.join([program, "-s", str(redis_server.socket)])} "$@"'
    )
    wrapper.chmod(0o700)

    (example,) = read_doc_examples("docs/queue-format.md", "sh")
    env = {"PATH": f"{tmp_path}:{os.defpath}"}
    first_output, resent_output = (
        subprocess.check_output(["sh", "-ec", example], cwd=tmp_path, env=env) for _ in range(2)
    )
    result, expected = json.loads(first_output), detector.score(images, [7, None])
    assert (result["label"], result["outliers"]) == (expected.label.tolist(), [1])
    assert base64.b64decode(result["score"]) == expected.score.astype("<f4").tobytes()
    assert resent_output == first_output
    assert [outlier.source for outlier in client.outliers(timeout=0)] == ["page-2.png"]


def test_the_python_examples_run(
    redis_server, worker, model_directory, digits, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    np.save("digits.npy", digits)
    (tmp_path / "model").symlink_to(model_directory)
    for page in ("docs/python.md", "README.md"):
        code = "\n".join(read_doc_examples(page, "python"))
        exec(code.replace("redis://localhost:6379", redis_server.url), {})
        assert capsys.readouterr().out


def test_the_own_images_guide_trains_on_a_directory_and_flags_a_file(
    redis_server, start_worker, digits, labels, clothes, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    indices = np.flatnonzero(labels < 2)[1:]
    normal = {f"{labels[index]}/{index}.png": digits[index] for index in indices}
    write_images(tmp_path / "normal", normal)
    write_images(tmp_path / "incoming", {"a.png": digits[labels < 2][0], "b.png": clothes[1]})
    start_worker()
    for line in "".join(read_doc_examples("docs/own-images.md", "sh")).splitlines():
        _, *arguments = line.partition(">")[0].split()
        epoch_option = ("--epochs", 60) * (arguments[0] == "train")
        result = run_oddsift(*arguments, *epoch_option, env={"ODDSIFT_REDIS": redis_server.url})
    assert [row.split()[4] for row in result.stdout.splitlines()[1:]] == ["no", "yes"]
    (code,) = read_doc_examples("docs/own-images.md", "python")
    exec(code.replace("redis://localhost:6379", redis_server.url), {})
    assert capsys.readouterr().out == "[PosixPath('incoming/b.png')]\n"


def test_plain_rq_submits_reads_and_runs_a_dependent_job(
    client, redis_server, worker, redis, digits, clothes, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    np.save("digits.npy", [digits[0], clothes[1], digits[1]])
    submit_code, read_code, tasks_code, dependent_code = read_doc_examples("docs/rq.md", "python")
    Path("tasks.py").write_text(tasks_code)
    code = "\n".join([submit_code, dependent_code, read_code])
    exec(code.replace("redis://localhost:6379", redis_server.url), namespace := {})
    assert capsys.readouterr().out.startswith("[1] [")
    rq_worker = SimpleWorker(["default"], connection=redis)
    assert rq_worker.queues[0].job_ids == [namespace["after"].id]
    rq_worker.execute_job(namespace["after"], rq_worker.queues[0])
    assert namespace["after"].return_value() == ["date.png"]


def test_every_other_command_in_the_docs_runs(
    client,
    redis_server,
    drain_jobs,
    redis,
    model_directory,
    digits,
    labels,
    clothes,
    tmp_path,
    monkeypatch,
):
    """The commands run in this process, which avoids importing torch for each."""
    monkeypatch.setattr(logging.Logger, "setLevel", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    for name in ("normal", "last-week", "this-week"):
        np.savez(name, images=digits[:1500], labels=labels[:1500])
    np.savez("torn", images=clothes)
    np.save("blank", np.zeros_like(clothes))
    normal = {f"{labels[index]}/{index}.png": digits[index] for index in range(300)}
    write_images(Path("normal"), normal)
    write_images(Path("torn"), {"a.png": clothes[1]})
    write_images(Path("rejects"), {f"{index}.png": clothes[index] for index in range(10)})
    for name in ("iris.csv", "new-flowers.csv"):
        shutil.copy(next(get_shared_dataset("iris").glob("*.csv")), name)
    shutil.copytree(model_directory, "candidate")
    Path("mine.yaml").write_text(read_doc_examples("docs/presets.md", "yaml")[0])
    for job_id in ("retried", "dropped"):
        redis.hset(f"rq:job:{client.submit(digits[0], job_id=job_id)}", "labels", "[12]")
    drain_jobs()
    placeholders = {
        "--retry ID...": "--retry retried",
        "--drop ID...": "--drop dropped",
        "VERSION": client.manifest().version,
        "train mnist": "train normal.npz",
        "incoming/ --wait": "torn/",
        ' --redis "$url"': "",
    }
    command_count = 0
    for page in [page for page in PAGES if page.name != "own-images.md"]:
        shutil.rmtree("model", ignore_errors=True)
        shutil.copytree(model_directory, "model")
        for line in re.findall(
            r"(?m)^ *oddsift ([^#&\n]*)", "".join(read_doc_examples(page, "sh"))
        ):
            for placeholder, value in placeholders.items():
                line = line.replace(placeholder, value)
            arguments = line.split()
            # These commands don't terminate, so only their options are parsed.
            if arguments[0] in ("worker", "web", "demo"):
                arguments.append("--help")
            elif arguments[0] == "train":
                # With fewer steps, a model of the small data sets would be near chance.
                arguments += ["--epochs", "1" if "normal.npz" in arguments else "20"]
            result = CliRunner().invoke(app, arguments, env={"ODDSIFT_REDIS": redis_server.url})
            assert result.exit_code == 0, (page.name, line, result.output, result.exception)
            command_count += 1
    assert command_count > 20


def test_every_link_resolves_and_the_readme_lists_every_page():
    for page in PAGES:
        assert page.name == "README.md" or f"](docs/{page.name})" in PAGES[0].read_text()
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            slugs = [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
            assert anchor in slugs, (page.name, path, anchor)
