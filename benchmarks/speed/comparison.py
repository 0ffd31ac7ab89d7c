"""Interleaves the measurements of several systems, so that background load affects all equally."""

import statistics
import sys


def measure_interleaved(systems, round_count):
    """Return `round_count` rates for each system.

    `systems` maps a name to its configurations, and those map a description to a function that
    measures a rate. The first round runs every configuration, and later rounds only the fastest.
    """
    fastest_measurements, rates = {}, {}
    for name, configs in systems.items():
        config_rates = {config: measure_rate() for config, measure_rate in configs.items()}
        fastest_config = max(config_rates, key=config_rates.get)
        fastest_measurements[name] = configs[fastest_config]
        rates[name] = [config_rates[fastest_config]]
        summaries = (f"{rate:,.0f} {config}".strip() for config, rate in config_rates.items())
        print(f"{name}: {'; '.join(summaries)}", file=sys.stderr, flush=True)
    for _ in range(round_count - 1):
        for name, measure_rate in fastest_measurements.items():
            rates[name].append(measure_rate())
    return rates


def compute_median_ratio(rates, name, baseline_name):
    return statistics.median(rates[name]) / statistics.median(rates[baseline_name])
