"""The commands and settings of the compose file and the manifests, run as local processes on other addresses."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from testbed.command import Command
from testbed.kafka import Kafka
from testbed.ports import HOST, free_port
from testbed.process import Process
from testbed.programs import locate
from testbed.redis import Redis
from testbed.topics import Topics
from testbed.waiting import wait_until
from tests.stream.running.helpers import ROOT, Scrape, get, load


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def local_services(ports):
    """The compose file's services, with each container's address and file moved to this machine."""
    text = json.dumps(load("docker-compose.yml")["services"])
    text = re.sub(r"/dev/tcp/kafka/(\d+)", lambda m: f"/dev/tcp/{HOST}/{ports[m[1]]}", text)
    address = r"(?:kafka|redis|localhost|0\.0\.0\.0|(?<=://)):(\d+)\b(?!\.)"
    services = json.loads(re.sub(address, lambda m: f"{HOST}:{ports[m[1]]}", text))
    for service in services.values():
        files = {"python": sys.executable}
        mounts = (volume.split(":") for volume in service.get("volumes", ()) if ":" in volume)
        files |= {target: str(ROOT / source) for source, target, *_ in mounts}
        service["argv"] = [files.get(word, word) for word in service.get("entrypoint", []) + service.get("command", [])]
        service["probe"] = [files.get(word, word) for word in service.get("healthcheck", {}).get("test", [])[1:]]
    return services


def start(stack, argv, log):
    process = Process(argv, log)
    stack.callback(process.kill)
    process.start()
    return process


def start_prometheus(stack, directory, target_port):
    config, port = load("deploy/prometheus/prometheus.yml"), free_port()
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(ROOT / "deploy/prometheus" / name) for name in config["rule_files"]]
    del config["scrape_configs"][0]["dns_sd_configs"]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"{HOST}:{target_port}"]}]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = [f"--config.file={directory}/prometheus.yml", f"--storage.tsdb.path={directory}/data"]
    program = Path(locate("promtool")).with_name("prometheus")
    start(stack, [program, *flags, f"--web.listen-address={HOST}:{port}"], directory / "prometheus.log")

    def query(expression):
        status, body = get(port, f"/api/v1/query?{urlencode({'query': expression})}")
        assert status in (200, 503, None), body  # it refuses queries while it starts
        return [each["value"][1] for each in json.loads(body)["data"]["result"]] if status == 200 else []

    return query


def queries(pipeline):
    """Those of the dashboard and the scaler, and each series that an alert selects."""
    dashboard = load("deploy/grafana/dashboards/firstseen.json")
    found = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    found.append(re.fullmatch(r"label_values\((\w+), pipeline\)", dashboard["templating"]["list"][1]["query"])[1])
    scaler = load("deploy/kubernetes/autoscaled/scaled-object.yaml")["spec"]["triggers"][0]["metadata"]["query"]
    found.append(scaler.replace('"orders"', '"$pipeline"'))
    for rule in load("deploy/prometheus/alerts.yml")["groups"][0]["rules"]:
        found += re.findall(r"\b(?:firstseen_\w+|up\b)(?:\{.*?})?", rule["expr"])
    found.remove("firstseen_topic_held")  # it has a series only while a topic is held
    return [query.replace("$pipeline", pipeline).replace("$__rate_interval", "1m") for query in found]


def test_the_compose_file_runs_and_every_query_returns_data(stack, tmp_path):
    kafka = Kafka(local=True)
    options = load("docker-compose.yml")["services"]["redis"]["command"][1:]
    redis = stack.enter_context(Redis({name[2:]: f'"{value}"' for name, value in zip(options[::2], options[1::2])}))
    ports = {"9092": kafka.nodes[0].port, "6379": redis.port} | {at: free_port() for at in ("19092", "9093", "9464")}
    services = local_services(ports)
    kafka.nodes[0].settings = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): value
        for name, value in services["kafka"]["environment"].items()
        if name.startswith("KAFKA_")
    }
    query = start_prometheus(stack, tmp_path, ports["9464"])
    stack.enter_context(kafka)
    subprocess.run(services["kafka"]["probe"], check=True)

    subprocess.run(services["input-topic"]["argv"], check=True)
    start(stack, services["producer"]["argv"], tmp_path / "producer.log")
    worker = stack.enter_context(Command(*services["worker"]["argv"], env=services["worker"]["environment"]))
    worker.wait_for("Serving /metrics")
    worker.wait_until(lambda: Scrape(ports["9464"])("records_total", verdict="duplicate"))
    subprocess.run(services["worker"]["probe"], check=True, env={"no_proxy": HOST})
    assert Scrape(ports["9464"])("redis_max_bytes") == 512 * 2**20

    for expression in queries("orders-dedup"):
        wait_until(lambda e=expression: set(query(e)) - {"NaN"}, what=f"data for {expression}")
    assert query('ALERTS{alertstate="firing"}') == []

    result = worker.stop()
    assert (result.returncode, "maxmemory-policy" in result.output) == (0, False)
    orders = [record.json["event_id"] for record in Topics(kafka.config).read("orders")]
    assert len(orders) == len(set(orders)) > 0


def test_the_pods_command_runs_with_its_settings_and_passes_its_probes(pipeline):
    pod = load("deploy/kubernetes/base/deployment.yaml")["spec"]["template"]["spec"]
    container, port = pod["containers"][0], free_port()
    declared, mount = container["ports"][0], container["volumeMounts"][0]["mountPath"]
    args = [word.replace(f"0.0.0.0:{declared['containerPort']}", f"{HOST}:{port}") for word in container["args"]]
    assert f"{HOST}:{port}" in args
    env = {each["name"]: each["value"].replace(mount, f"{ROOT}/deploy/kubernetes/base") for each in container["env"]}
    env |= {"REDIS_URL": pipeline.redis_url, "FIRSTSEEN_BROKERS": pipeline.brokers}
    env |= {f"FIRSTSEEN_{name.upper()}": getattr(pipeline, name) for name in ("name", "input", "output")}
    pipeline.send({"event_id": 1}, {"event_id": 1}, {"event_id": 2})

    with Command(*args, env=env) as command:
        command.wait_for("Serving /metrics")
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            request = container[probe]["httpGet"]
            assert request["port"] == declared["name"]
            command.wait_until(lambda path=request["path"]: get(port, path)[0] == 200, what=probe)
        command.wait_until(lambda: Scrape(port)("records_total") == 3)
        result = command.stop()
    assert (result.returncode, json.loads(result.stdout)["kept"]) == (0, 2)
    assert container["livenessProbe"]["httpGet"]["path"] == container["startupProbe"]["httpGet"]["path"] == "/healthz"
