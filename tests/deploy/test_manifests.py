"""The compose file and the Kubernetes manifests, as their own tools build them.

No container runs here. Each one's arguments go through the command's real parser.
"""

import fnmatch
import functools
import json
import subprocess
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from rocstream import __version__
from rocstream.cli import parse
from tests.deploy.files import DEPLOY, rule_groups
from tests.support import ROOT, program

LAYOUTS = ("standalone", "sidecar", "workers")
PORT = 18762
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


def output(name, *arguments):
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def services():
    text = output("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json")
    return json.loads(text)["services"]


def mounted(service, target):
    """The file of this repository that a container sees at a path."""
    mount = next(one for one in service["volumes"] if Path(target).is_relative_to(one["target"]))
    return Path(mount["source"], Path(target).relative_to(mount["target"]))


def test_compose_publishes_on_loopback_only_and_grafana_has_no_account(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert len(ports) == 3 and {port["host_ip"] for port in ports} == {"127.0.0.1"}
    grafana = services["grafana"]["environment"]
    assert grafana["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert grafana["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_compose_connects_the_producer_to_rocstream(services):
    command, settings = parse(services["rocstream"]["command"], {})
    listener = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert command == "serve" and listener == f"PLAINTEXT://{settings.kafka}"
    producer = services["producer"]
    assert producer["command"] == ["--kafka", settings.kafka, "--topic", *settings.topic]
    assert mounted(producer, producer["entrypoint"][-1]).is_file()
    build = services["rocstream"]["build"]
    assert Path(build["context"], build["dockerfile"]) == DEPLOY / "Dockerfile"


def test_compose_connects_rocstream_to_prometheus_and_grafana(services):
    def read(service, path):
        return yaml.safe_load(mounted(services[service], path).read_text())

    config = read("prometheus", "/etc/prometheus/prometheus.yml")
    assert config["scrape_configs"][0]["static_configs"] == [{"targets": [f"rocstream:{PORT}"]}]
    assert f"ROCSTREAM_LISTEN=0.0.0.0:{PORT}" in DOCKERFILE
    provisioning = "/etc/grafana/provisioning"
    [source] = read("grafana", f"{provisioning}/datasources/prometheus.yaml")["datasources"]
    assert source["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]
    [provider] = read("grafana", f"{provisioning}/dashboards/rocstream.yaml")["providers"]
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert str(Path(home).parent) == provider["options"]["path"]
    assert mounted(services["grafana"], home).is_file()


def test_the_build_context_has_what_the_package_is_built_from():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    allowed = [line[1:] for line in lines if line.startswith("!")]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for name in (
        "pyproject.toml",
        "rocstream",
        project["readme"],
        *project.get("license-files", ()),
    ):
        assert any(fnmatch.fnmatch(name, pattern) for pattern in allowed), name
    assert '"/src[kafka]"' in DOCKERFILE and "kafka" in project["optional-dependencies"]


@functools.cache
def built(layout):
    return list(yaml.safe_load_all(output("kustomize", "build", DEPLOY / "kubernetes" / layout)))


def of_kind(layout, *kinds):
    return [resource for resource in built(layout) if resource["kind"] in kinds]


def workloads(layout):
    """Each workload, with its pod and its rocstream container."""
    found = []
    for workload in of_kind(layout, "Deployment", "StatefulSet"):
        pod = workload["spec"]["template"]["spec"]
        [container] = [one for one in pod["containers"] if one["name"] == "rocstream"]
        found.append((workload, pod, container))
    assert found
    return found


def volume_at(pod, container, path):
    """None for a claim of the pod's own."""
    [name] = [mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == path]
    return next((volume for volume in pod["volumes"] if volume["name"] == name), None)


def settings_of(layout, pod, container, directory):
    wanted = volume_at(pod, container, "/etc/rocstream")["configMap"]["name"]
    [config] = [one for one in of_kind(layout, "ConfigMap") if one["metadata"]["name"] == wanted]
    for name, text in config["data"].items():
        (directory / name).write_text(text)
    return parse([one.replace("/etc/rocstream", str(directory)) for one in container["args"]], {})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_resources_fit_the_schemas_of_kubernetes(layout):
    for resource in built(layout):
        kubernetes_validate.validate(resource, "1.32", strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_containers_are_confined_and_scraped(layout):
    [monitor] = of_kind("monitoring", "PodMonitor")
    [selector] = monitor["spec"]["selector"]["matchExpressions"]
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    for workload, pod, container in workloads(layout):
        security = container["securityContext"]
        assert security["runAsNonRoot"] and f"USER {security['runAsUser']}:" in DOCKERFILE
        assert security["readOnlyRootFilesystem"] and not security["allowPrivilegeEscalation"]
        assert "emptyDir" in volume_at(pod, container, "/tmp")
        assert set(container["resources"]["limits"]) == {"cpu", "memory"}
        assert pod["enableServiceLinks"] is False
        assert container["image"].endswith(f"/rocstream:{__version__}")
        assert container["livenessProbe"]["httpGet"]["path"] == "/healthz"
        assert selector["key"] in workload["spec"]["template"]["metadata"]["labels"]
        assert container["ports"] == [{"name": endpoint["port"], "containerPort": PORT}]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_two_pods_share_state(layout, tmp_path):
    for workload, pod, container in workloads(layout):
        command, settings = settings_of(layout, pod, container, tmp_path)
        if command == "serve":
            volume = volume_at(pod, container, str(settings.state_dir))
            assert "emptyDir" in volume if volume else workload["spec"]["volumeClaimTemplates"]


def test_the_sidecar_does_not_hold_up_or_evict_the_model_server():
    [(_, pod, container)] = workloads("sidecar")
    assert pod["containers"][0]["name"] == "model-server"
    assert not {"readinessProbe", "startupProbe"} & set(container)
    assert not any("sizeLimit" in volume.get("emptyDir", {}) for volume in pod["volumes"])


def test_workers_agree_with_their_server_and_no_layouts_share_a_group(tmp_path):
    parsed = {
        (layout, command): settings
        for layout in LAYOUTS
        for _, pod, container in workloads(layout)
        for command, settings in [settings_of(layout, pod, container, tmp_path)]
    }
    worker, server = parsed["workers", "reduce"], parsed["workers", "serve"]
    assert worker.topic and not server.topic
    assert worker.summary_topic == server.summary_topic is not None
    assert (worker.kafka, worker.window) == (server.kafka, server.window)
    assert len({settings.group for settings in parsed.values()}) == len(parsed) == 4


def test_kubernetes_gets_the_rules_that_are_tested():
    [resource] = of_kind("monitoring", "PrometheusRule")
    assert resource["spec"] == {"groups": rule_groups()}
