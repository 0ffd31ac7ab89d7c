"""Runs the services of docker-compose.yml as local processes, where there is no Docker engine.

Commands, variables and mounted files are Compose's own. Only addresses and paths change, the
workers are static targets instead of DNS records, and Prometheus's minutes become seconds.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import yaml

from oddsift_cli.processes import find_redis_server, start_process
from support import ROOT, find_free_port, require_dependency


def resolve_compose_config(env_file, *files, check=True):
    program = shutil.which("docker-compose")
    require_dependency(program, "docker-compose on PATH")
    command = [program, "--env-file", env_file, "--profile", "demo"]
    command += [f"--file={ROOT / name}" for name in ("docker-compose.yml", *files)]
    result = subprocess.run(
        [*command, "config", "--format=json"], capture_output=True, text=True, env={}, check=check
    )
    return json.loads(result.stdout.replace("$$", "$"))["services"] if check else result


def shorten_durations(text):
    """Replace minutes with seconds, and 15s with 250ms."""
    return re.sub(r"\b(\d+)m\b", r"\1s", re.sub(r"\b15s\b", "250ms", text))


class LocalStack(ExitStack):
    def __init__(self, services, directory):
        super().__init__()
        self.services, self._directory = services, directory
        self.ports = {port: str(find_free_port()) for port in ("6379", "8740", "9090")}
        self.worker_ports = [
            str(find_free_port()) for _ in range(services["worker"]["deploy"]["replicas"])
        ]

    def start_service(self, name, replica=0):
        service = self.services[name]
        program = service.get("entrypoint") or (["oddsift"] if "build" in service else [])
        command = self._build_command(name, replica, [*program, *service["command"]])
        return self.enter_context(start_process(command, self._directory / f"{name}-{replica}.log"))

    def is_healthy(self, name, replica=0):
        _, *arguments = self.services[name]["healthcheck"]["test"]
        command = self._build_command(name, replica, arguments)
        return subprocess.run(command, capture_output=True).returncode == 0

    def _build_command(self, name, replica, arguments):
        service, ports = self.services[name], self.ports | {"9740": self.worker_ports[replica]}
        paths = {"/tmp/web-password": str(self._directory / "web-password")}

        def localize_text(text):
            text = re.sub(r"\b(0\.0\.0\.0|redis(?=:\d)|web(?=:\d))", "127.0.0.1", text)
            text = re.sub(rf"\b({'|'.join(ports)})\b", lambda match: ports[match[0]], text)
            return re.sub(rf"(?<![\w/])({'|'.join(paths)})\b", lambda match: paths[match[0]], text)

        for volume in service.get("volumes", ()):
            paths[volume["target"]] = str(self._mount_volume(volume, localize_text))
        arguments = [*map(localize_text, arguments)]
        if arguments[0] == "redis-server":
            arguments[0] = find_redis_server()
            arguments += ["--bind", "127.0.0.1", "--port", ports["6379"], "--dir", paths["/data"]]
        variables = [
            f"{key}={localize_text(value)}" for key, value in service["environment"].items()
        ]
        search_path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        return ["env", f"PATH={search_path}", *variables, *arguments]

    def _mount_volume(self, volume, localize_text):
        source = Path(volume["source"])
        if volume["type"] == "volume":
            (directory := self._directory / source).mkdir(exist_ok=True)
            return directory
        if source != ROOT / "deploy" / "prometheus":
            return source
        (copied := self._directory / "prometheus-settings").mkdir()
        for file in source.iterdir():
            (copied / file.name).write_text(shorten_durations(file.read_text()))
        config = yaml.safe_load(localize_text((copied / "prometheus.yml").read_text()))
        scrape_config = config["scrape_configs"][0]
        (dns_config,) = scrape_config.pop("dns_sd_configs")
        assert (dns_config["names"], str(dns_config["port"])) == (["worker"], self.worker_ports[0])
        targets = [f"127.0.0.1:{port}" for port in self.worker_ports]
        scrape_config["static_configs"] = [{"targets": targets}]
        (copied / "prometheus.yml").write_text(yaml.safe_dump(config))
        return copied
