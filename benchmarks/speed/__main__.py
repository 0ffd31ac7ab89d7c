"""Measures speed against RQ, Mosec, LitServe and PyOD. Exits with 1 if a target is missed."""

import shutil

from msgspec.structs import replace

from benchmarks.models import create_model_parser, load_or_train_model
from benchmarks.report import run_studies
from benchmarks.speed import (
    commands,
    gpu,
    image_files,
    input_scaling,
    large_jobs,
    latency,
    python_api,
    review_page,
    scalability,
    throughput,
)
from oddsift_cli.demo.sample import load_sample
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.train import train_model

STUDIES = {
    "throughput": throughput.run_study,
    "scoring": python_api.run_scoring_study,
    "submitting": python_api.run_submitting_study,
    "latency": latency.run_study,
    "commands": commands.run_study,
    "pictures": image_files.run_study,
    "growth": input_scaling.run_study,
    "page": review_page.run_study,
    "workers": scalability.run_workers_study,
    "costs": scalability.run_costs_study,
    "backlog": scalability.run_backlog_study,
    "large": large_jobs.run_study,
    "gpu": gpu.run_study,
}


def train_baseline_model(sample):
    """Train the baselines' 784-250-10-250-784 autoencoder, with a minimal router and critic."""
    config = load_training_config()
    config = replace(
        config,
        autoencoder=replace(config.autoencoder, layers=("250 relu", 10, "250 relu")),
        router=replace(config.router, layers=("1 swish",)),
        critic=replace(config.critic, error_features=1, layers=()),
    )
    return train_model(
        sample["train_images"], preset=config, epochs=3, trust_data=True, device="cpu"
    )


def main():
    parser = create_model_parser(__doc__)
    parser.add_argument(
        "studies", nargs="*", help=f"any of {', '.join(STUDIES)} (default: all except gpu)"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs="+", choices=throughput.BATCH_SIZES)
    parser.add_argument("--workers", type=int, nargs="+", default=(1, 2, 3))
    parser.add_argument("--device", default="cuda", help="for the `gpu` study")
    options = parser.parse_args()
    has_throughput_study = "throughput" in (options.studies or STUDIES)
    if has_throughput_study and not shutil.which("wrk"):
        parser.error("the `throughput` study requires wrk: `apt install wrk` or `brew install wrk`")
    options.sample = load_sample()
    options.digits = options.sample["test_images"]
    options.model = load_or_train_model(options.model, options.sample)
    options.baseline_model = train_baseline_model(options.sample) if has_throughput_study else None
    run_studies(STUDIES, options, parser, skipped_by_default=["gpu"])


if __name__ == "__main__":
    main()
