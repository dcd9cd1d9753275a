"""What the deployment files must agree on, and the alerts under promtool."""

import re
import shlex
import subprocess
import tomllib

import yaml

from firstseen.stream.running.health import HUNG_AFTER_S
from firstseen.stream.running.metrics import METRICS
from testbed.programs import locate
from tests.stream.running.helpers import ROOT, load

RULES = load("deploy/prometheus/alerts.yml")["groups"][0]["rules"]
DEPLOYMENT = load("deploy/kubernetes/base/deployment.yaml")
SCALER = load("deploy/kubernetes/autoscaled/scaled-object.yaml")


def promtool(*args):
    result = subprocess.run([locate("promtool"), *args], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_passes_its_test_and_has_a_section_in_the_runbook():
    promtool("check", "config", ROOT / "deploy/prometheus/prometheus.yml")
    promtool("test", "rules", ROOT / "deploy/prometheus/alerts.test.yml")
    alerts = [rule["alert"] for rule in RULES]
    cases = [case for test in load("deploy/prometheus/alerts.test.yml")["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == set(alerts)
    assert re.findall(r"^## (Firstseen\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == alerts
    assert next(rule for rule in RULES if rule["alert"] == "FirstseenWorkerHung")["expr"].endswith(f"> {HUNG_AFTER_S}")


def test_the_runbook_names_only_real_metrics():
    named = set(re.findall(r"\bfirstseen_\w+", (ROOT / "docs/runbook.md").read_text()))
    assert named
    assert named <= {metric.name for metric in METRICS}


def test_the_scaler_counts_a_partition_once_and_holds_still_in_an_outage(tmp_path):
    pipeline = f'pipeline="{load("deploy/kubernetes/base/pipeline.yaml")["name"]}"'
    series = {
        f'firstseen_lag_offsets{{{pipeline}, pod="a", topic="t", partition="0"}}': "10 10",
        f'firstseen_lag_offsets{{{pipeline}, pod="b", topic="t", partition="0"}}': "9 9",
        f'firstseen_lag_offsets{{{pipeline}, pod="b", topic="t", partition="1"}}': "5 5",
        f'firstseen_workers{{{pipeline}, pod="a", state="waiting"}}': "0 1",
    }
    query = SCALER["spec"]["triggers"][0]["metadata"]["query"]
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": "0m", "exp_samples": [{"labels": "{}", "value": 15}]},
            {"expr": query, "eval_time": "1m", "exp_samples": []},
        ],
    }
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")


def test_compose_pins_its_images_publishes_on_loopback_and_mounts_what_exists():
    compose = load("docker-compose.yml")
    for name, service in compose["services"].items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"]), name
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ())), name
        assert set(service.get("depends_on", ())) <= compose["services"].keys(), name
        for source in (volume.split(":")[0] for volume in service.get("volumes", ())):
            assert source in compose["volumes"] or (ROOT / source).exists(), name

    services = compose["services"]
    assert tuple(map(int, re.findall(r"\d+", services["redis"]["image"]))) >= (7, 4, 6)  # the fix of CVE-2025-49844
    mounts = dict(volume.split(":")[1::-1] for volume in services["grafana"]["volumes"])
    provisioning = mounts["/etc/grafana/provisioning"]
    dashboards = load(f"{provisioning}/dashboards/firstseen.yml")["providers"][0]["options"]["path"]
    assert (ROOT / mounts[dashboards] / "firstseen.json").exists()
    assert load(f"{provisioning}/datasources/prometheus.yml")["datasources"][0]["url"] == "http://prometheus:9090"
    target = load("deploy/prometheus/prometheus.yml")["scrape_configs"][0]["dns_sd_configs"][0]
    assert services[target["names"][0]]["environment"]["FIRSTSEEN_METRICS"] == f"0.0.0.0:{target['port']}"


def test_the_image_gets_the_files_that_it_copies_and_runs_as_the_pods_user():
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    copied = {name for line in re.findall(r"^COPY (?!--from)(.*)", dockerfile, re.M) for name in shlex.split(line)[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert [name for name in copied if not (ROOT / name).exists()] == []
    user = DEPLOYMENT["spec"]["template"]["spec"]["securityContext"]["runAsUser"]
    assert re.findall(r"^USER (\d+)", dockerfile, re.M) == [str(user)] != ["0"]


def test_the_manifests_refer_to_each_other():
    for path in (ROOT / "deploy/kubernetes").glob("*/kustomization.yaml"):
        kustomization = load(path)
        generated = [name for each in kustomization.get("configMapGenerator", ()) for name in each["files"]]
        listed = {path.name, *kustomization["resources"], *generated} - {"../base"}
        assert listed == {file.name for file in path.parent.iterdir()}
    pod = DEPLOYMENT["spec"]["template"]
    monitor = load("deploy/kubernetes/autoscaled/pod-monitor.yaml")
    for selecting in (DEPLOYMENT, monitor, load("deploy/kubernetes/base/disruption-budget.yaml")):
        assert selecting["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert pod["metadata"]["labels"][monitor["spec"]["jobLabel"]] == "firstseen"
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == pod["spec"]["containers"][0]["ports"][0]["name"]
    assert SCALER["spec"]["scaleTargetRef"]["name"] == DEPLOYMENT["metadata"]["name"]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert load("deploy/kubernetes/base/kustomization.yaml")["images"][0]["newTag"] == version
