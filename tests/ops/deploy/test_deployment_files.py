"""The Compose file, the alert rules, the dashboard and their docs, held to the real tools and to a real worker."""

import json
import re
import shlex
import shutil
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import msgspec
import pytest
import yaml

from freshrecall.ops.config.http_settings import SCOPES
from freshrecall.ops.config.settings import load_settings
from freshrecall.ops.demo.simulator import Shop
from tests.support.broker import free_port
from tests.support.http_calls import call
from tests.support.programs import program, run
from tests.support.workers import Deployment, wait_for

ROOT = Path(__file__).parents[3]
DEPLOY = ROOT / "ops" / "deploy"
RULES = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
TOKEN, MONITOR_TOKEN = "a-token-of-some-length", "the-token-of-prometheus"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def services():
    plugin = shutil.which("docker") and run("docker", "compose", "version").returncode == 0
    compose = ["docker", "compose"] if plugin else [program("docker-compose")]
    checked = run(*compose, "--profile", "milvus", "config", "--format", "json", cwd=ROOT)
    assert checked.returncode == 0, checked.stderr
    return json.loads(checked.stdout)["services"]


def test_compose_publishes_only_on_loopback_and_mounts_files_that_exist(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    mounts = [mount for service in services.values() for mount in service.get("volumes", ())]
    assert {Path(mount["source"]).is_file() for mount in mounts if mount["type"] == "bind"} == {True}


def test_composes_own_containers_are_read_only_and_not_root_and_can_write_to_their_volumes(services):
    dockerfile = (ROOT / services["worker"]["build"]["dockerfile"]).read_text()
    assert re.search(r"^USER [1-9]\d*:[1-9]\d*$", dockerfile, re.MULTILINE)
    writable = re.search(r"^RUN install -d -m 1777 (.*)", dockerfile, re.MULTILINE)[1].split()
    for name in ("token", "worker", "simulator"):
        assert services[name]["read_only"]
        assert {mount["target"] for mount in services[name].get("volumes", ())} <= set(writable)


def test_composes_commands_and_variables_are_ones_that_freshrecall_takes(services, tmp_path):
    def in_shell(script):
        done = run("sh", "-c", re.sub(r"/(secrets|scrape)/", rf"{tmp_path}/\1-", script.replace("$$", "$")))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def tokens_after_a_start():
        in_shell(services["token"]["command"][0])
        return in_shell(f"{exports} env | grep ^FRESHRECALL_HTTP_ | sort")

    exports, _, serve = services["worker"]["command"][0].partition("exec freshrecall")
    tokens = tokens_after_a_start()
    assert tokens_after_a_start() == tokens
    variables = {name: value for name, value in services["worker"]["environment"].items() if value}
    settings = load_settings(environ=variables | dict(line.split("=") for line in tokens.splitlines()))
    assert settings.http.address()
    assert len({settings.http.tokens(scope)[0] for scope in SCOPES}) == len(SCOPES)
    (job,) = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())["scrape_configs"]
    assert (in_shell(f"cat {job['authorization']['credentials_file']}").strip(),) == settings.http.monitor_tokens
    assert {mount["source"] for mount in services["prometheus"]["volumes"] if mount["type"] == "volume"} == {
        "prometheus",
        "scrape",
    }
    assert settings.backup.location in [mount["target"] for mount in services["worker"]["volumes"] if "source" in mount]
    assert settings.kafka.brokers in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    for command in (shlex.split(serve), services["simulator"]["command"]):
        usage = run("freshrecall", command[0], "--help").stdout
        assert {word for word in command if word.startswith("--")} <= set(re.findall(r"--[\w-]+", usage))
        assert f"freshrecall {command[0]}" in usage


def test_promtool_passes_the_rules_tests_which_fire_every_alert():
    result = run(program("promtool"), "test", "rules", "alerts.test.yml", cwd=DEPLOY)
    assert result.returncode == 0, result.stdout + result.stderr
    tests = yaml.safe_load((DEPLOY / "alerts.test.yml").read_text())["tests"]
    fired = {case["alertname"] for test in tests for case in test["alert_rule_test"] if case["exp_alerts"]}
    assert fired == {rule["alert"] for rule in RULES}


def test_the_runbook_has_an_entry_for_each_alert():
    entries = re.findall(r"^### (Freshrecall\w+)$", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE)
    assert entries == [rule["alert"] for rule in RULES]


@pytest.fixture(scope="module")
def worker(brokers, tmp_path_factory):
    """Has learned, scored visits, refused a record, answered a ranker and published to Milvus."""
    program("prometheus")
    with Deployment(brokers, tmp_path_factory.mktemp("scraped")) as deployment:
        env = {
            "FRESHRECALL_HTTP_TOKEN": TOKEN,
            "FRESHRECALL_HTTP_MONITOR_TOKENS": MONITOR_TOKEN,
            "FRESHRECALL_MILVUS_ENABLED": "true",
        }
        worker = deployment.serve("--set", f"backup.location={deployment.folder / 'backups'}", env=env)
        events = Shop(items=200, users=100).events(3000)
        columns = zip(events.users, events.items, events.ts, strict=True)
        deployment.send([b"{", *(msgspec.json.encode({"user": u, "item": i, "ts": ts}) for u, i, ts in columns)])
        worker.wait(events=3000, lag=0)
        worker.get("/candidates/someone")
        yield worker


@pytest.fixture(scope="module")
def prometheus(worker, tmp_path_factory):
    """Runs the shipped configuration, with the worker's address in place of Compose's DNS. Gives a query function."""
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job |= {"static_configs": [{"targets": [worker.url.removeprefix("http://")]}], "scrape_interval": "500ms"}
    job["authorization"]["credentials_file"] = "token"
    (folder / "token").write_text(f"{MONITOR_TOKEN}\n")
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(DEPLOY / "alerts.yml", folder)

    def query(expression):
        url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]

    def scraped():
        with suppress(OSError):
            return query("count_over_time(freshrecall_ready[1m]) > 2")

    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder) as server:
        try:
            wait_for(scraped, "Prometheus to scrape the worker")
            yield query
        finally:
            server.kill()


def sampled(prometheus, selector):
    """Its values. A scrape that times out on a busy machine leaves none until the next."""
    return wait_for(lambda: prometheus(selector), f"a sample of {selector}")


def test_prometheus_reads_what_status_says(worker, prometheus):
    assert sampled(prometheus, "freshrecall_events_total") == [3000]
    assert sampled(prometheus, 'freshrecall_dead_letters_total{cause="not_json"}') == [1]
    assert sampled(prometheus, "freshrecall_click_to_candidate_seconds_count")[0] > 0
    recall = worker.get("/status")["quality"]["recall"]
    assert sampled(prometheus, 'freshrecall_recall_ratio{channel="blend"}') == [recall["blend"]]
    assert 0 < recall["blend"] < 1


def test_every_series_that_a_rule_or_a_panel_names_exists(worker, prometheus):
    for expression in (*QUERIES, *(rule["expr"] for rule in RULES)):
        expression = expression.replace("$job", "freshrecall").replace("$__rate_interval", "1m")
        prometheus(expression)  # raises if it does not parse
        selectors = re.findall(r"\b(?:freshrecall_\w+|process_\w+|up)\b(?:{[^}]*})?", expression)
        assert selectors
        for selector in selectors:
            assert sampled(prometheus, selector.replace('code=~"5.."', 'code="200"'))


def test_the_metrics_follow_the_naming_conventions_and_are_all_documented(worker):
    text = call(worker, "/metrics", headers=BEARER).body.decode()
    result = run(program("promtool"), "check", "metrics", input=text)
    assert result.returncode == 0, result.stderr
    table = (ROOT / "docs" / "operations.md").read_text().partition("## Metrics")[2].partition("\n## ")[0]
    documented = {
        name for row in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for name in re.findall(r"`(\w+)", row)
    }
    assert set(re.findall(r"^# TYPE freshrecall_(\w+)", text, re.MULTILINE)) == documented
