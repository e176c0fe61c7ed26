"""The manifests, as kubectl renders them with the overlay and secrets of docs/kubernetes.md, with no cluster."""

import json
import shutil
from base64 import b64decode
from pathlib import Path

import pytest
import yaml

from freshrecall.ops.cli import COMMANDS
from freshrecall.ops.config.settings import load_settings
from freshrecall.ops.web.operations import OPERATIONS
from tests.support.broker import free_port
from tests.support.examples import code_blocks, values
from tests.support.http_calls import call
from tests.support.programs import program, run
from tests.support.topics import remake
from tests.support.workers import START_SECONDS, wait_for

ROOT = Path(__file__).parents[3]
BASE = Path("ops", "deploy", "kubernetes")
PAGE = ROOT / "docs" / "kubernetes.md"
PROBES = ("startupProbe", "livenessProbe", "readinessProbe")


def no_cluster(folder):
    """Variables that keep kubectl from the developer's own cluster, and from its default address."""
    cluster = {"name": "none", "cluster": {"server": f"http://127.0.0.1:{free_port()}"}}
    config = {"clusters": [cluster], "contexts": [{"name": "none", "context": {"cluster": "none"}}]}
    (folder / "kubeconfig").write_text(yaml.safe_dump(config | {"current-context": "none"}))
    return {"KUBECONFIG": str(folder / "kubeconfig")}


class Site:
    """The rendered objects, and what a kubelet would make of them."""

    def __init__(self, folder, secrets, *components):
        overlay = yaml.safe_load(*code_blocks(PAGE, "yaml", "Installing"))
        overlay["components"] = [f"../freshrecall/{BASE}/components/{name}" for name in components]
        shutil.copytree(ROOT / BASE, folder / "freshrecall" / BASE)
        (folder / "site").mkdir()
        (folder / "site" / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
        shutil.copy(ROOT / BASE / "freshrecall.toml", folder / "site")
        rendered = run(program("kubectl"), "kustomize", folder / "site", env=no_cluster(folder))
        assert (rendered.returncode, rendered.stderr) == (0, "")
        self.objects, self.secrets = list(yaml.safe_load_all(rendered.stdout)), secrets
        self.workers = self.one("StatefulSet")["spec"]
        self.pod = self.workers["template"]["spec"]
        (self.container,) = self.pod["containers"]
        self.mounts = {mount["name"]: mount["mountPath"] for mount in self.container["volumeMounts"]}

    def all(self, kind):
        return {found["metadata"]["name"]: found for found in self.objects if found["kind"] == kind}

    def one(self, kind):
        (found,) = self.all(kind).values()
        return found

    def variables(self):
        (source,) = self.container["envFrom"]
        return self.secrets[source["secretRef"]["name"]] | {v["name"]: v["value"] for v in self.container["env"]}

    def settings_files(self):
        (volume,) = (volume for volume in self.pod["volumes"] if "configMap" in volume)
        files = self.all("ConfigMap")[volume["configMap"]["name"]]["data"]
        return {f"{self.mounts[volume['name']]}/{name}": text for name, text in files.items()}

    def scrape_token(self):
        (endpoint,) = self.one("ServiceMonitor")["spec"]["endpoints"]
        credentials = endpoint["authorization"]["credentials"]
        return self.secrets[credentials["name"]][credentials["key"]]


def selects(selector, labelled):
    return selector.get("matchLabels", selector).items() <= labelled["metadata"]["labels"].items()


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    program("openssl")
    rehearsed = f'kubectl() {{ {program("kubectl")} "$@" --dry-run=client --output json; }}\n'
    script = rehearsed + code_blocks(PAGE, "sh", "Installing")[0]
    done = run("bash", "-euc", script, env=no_cluster(tmp_path_factory.mktemp("kube")))
    assert done.returncode == 0, done.stderr
    made = (made for made in values(done.stdout) if made["kind"] == "Secret")
    return {
        one["metadata"]["name"]: {key: b64decode(text).decode() for key, text in one["data"].items()} for one in made
    }


@pytest.fixture(scope="module")
def site(secrets, tmp_path_factory):
    return Site(tmp_path_factory.mktemp("site"), secrets)


def test_the_pods_settings_load_and_name_its_volumes_port_and_peers(site, tmp_path):
    variables = site.variables()
    (tmp_path / "settings.toml").write_text(site.settings_files()[variables["FRESHRECALL_CONFIG"]])
    settings = load_settings(environ=variables | {"FRESHRECALL_CONFIG": str(tmp_path / "settings.toml")})
    assert site.container["args"][0] in COMMANDS
    assert site.container["image"].startswith("registry.example.com/")
    assert settings.http.address() == ("0.0.0.0", site.container["ports"][0]["containerPort"])
    assert settings.worker.data_dir == site.mounts[site.workers["volumeClaimTemplates"][0]["metadata"]["name"]]
    (shared,) = (volume for volume in site.pod["volumes"] if "persistentVolumeClaim" in volume)
    assert settings.backup.location == site.mounts[shared["name"]]
    assert shared["persistentVolumeClaim"]["claimName"] in site.all("PersistentVolumeClaim")
    ready = [name for name, service in site.all("Service").items() if "clusterIP" not in service["spec"]]
    (name,) = site.all("StatefulSet")
    each = [f"{name}-{number}.{site.workers['serviceName']}" for number in range(site.workers["replicas"])]
    (port,) = {settings.http.address()[1], *(one["spec"]["ports"][0]["port"] for one in site.all("Service").values())}
    assert list(settings.worker.peers) == [f"http://{host}:{port}" for host in (*ready, *each)]
    assert settings.http.monitor_tokens == (site.scrape_token(),)


def test_every_selector_and_port_finds_the_workers(site):
    services, template = site.all("Service"), site.workers["template"]
    for spec in (site.workers, site.one("PodDisruptionBudget")["spec"], *(one["spec"] for one in services.values())):
        assert selects(spec["selector"], template)
    ports = {port["targetPort"] for service in services.values() for port in service["spec"]["ports"]}
    assert ports | {site.container[probe]["httpGet"]["port"] for probe in PROBES} == {
        site.container["ports"][0]["name"]
    }
    assert site.pod["serviceAccountName"] in site.all("ServiceAccount")


def test_prometheus_scrapes_each_worker_once_as_the_job_that_the_alerts_expect(site):
    monitor = site.one("ServiceMonitor")["spec"]
    (service,) = (service for service in site.all("Service").values() if selects(monitor["selector"], service))
    assert service["metadata"]["name"] == site.workers["serviceName"]
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    job = service["metadata"]["labels"][monitor["jobLabel"]]
    assert f'up{{job="{job}"}}' in (ROOT / "ops" / "deploy" / "alerts.yml").read_text()


def test_probes_need_no_token_and_a_worker_that_is_catching_up_is_not_restarted(site):
    open_routes = {operation.path: operation.name for operation in OPERATIONS if not operation.scopes}
    assert [open_routes[site.container[probe]["httpGet"]["path"]] for probe in PROBES] == [
        "healthz",
        "healthz",
        "readyz",
    ]


def test_the_pod_is_hardened_and_the_manifests_hold_no_secret(site):
    security = site.pod["securityContext"] | site.container["securityContext"]
    assert (security["runAsNonRoot"], security["readOnlyRootFilesystem"]) == (True, True)
    assert (security["allowPrivilegeEscalation"], security["capabilities"]) == (False, {"drop": ["ALL"]})
    assert security["seccompProfile"] == {"type": "RuntimeDefault"}
    assert site.one("ServiceAccount")["automountServiceAccountToken"] is False
    assert not site.all("Secret")


def test_the_components_change_what_they_say_and_no_more(site, secrets, tmp_path):
    changed = Site(tmp_path, secrets, *(folder.name for folder in (ROOT / BASE / "components").iterdir()))
    gone = {found["kind"] for found in site.objects} - {found["kind"] for found in changed.objects}
    assert gone == {"PersistentVolumeClaim", "ServiceMonitor"}
    assert site.mounts.keys() - changed.mounts.keys() == {"backups"}
    assert {volume["name"] for volume in changed.pod["volumes"]} == changed.mounts.keys() - {"data"}
    assert changed.container["args"] == ["serve", "--change-settings"]
    assert changed.variables() == site.variables()


@pytest.mark.slow
def test_workers_run_from_the_pods_arguments_and_go_back_by_a_copy_of_their_backups(site, deployment, tmp_path):
    """Only addresses and folders are replaced. The peers' name exists only in a cluster, so there is none."""

    def start(backups):
        variables = site.variables()
        text = site.settings_files()[variables["FRESHRECALL_CONFIG"]].replace('"/backups"', json.dumps(str(backups)))
        (tmp_path / "settings.toml").write_text(text)
        variables["FRESHRECALL_CONFIG"] = str(tmp_path / "settings.toml")
        arguments = [*site.container["args"][1:], "--peer", ""]
        workers = [deployment.worker(*arguments, env=variables).start() for _ in range(2)]
        for worker in workers:
            worker.wait(START_SECONDS)
        return workers

    def bearer(scope):
        return {"Authorization": f"Bearer {site.variables()[f'FRESHRECALL_HTTP_{scope}_TOKENS']}"}

    workers, clicks = start(tmp_path / "backups"), [{"user": f"u{n % 7}", "item": f"i{n}"} for n in range(50)]
    assert call(workers[0], "/events", clicks, bearer("EVENTS")).status == 200
    for worker in workers:
        worker.wait(events=len(clicks), lag=0)
        assert {call(worker, site.container[probe]["httpGet"]["path"]).status for probe in PROBES} == {200}
        assert call(worker, "/candidates/u0", headers=bearer("READ")).json["items"]
        assert call(worker, "/metrics", headers={"Authorization": f"Bearer {site.scrape_token()}"}).status == 200
    wait_for(lambda: list((tmp_path / "backups").rglob("*.snapshot")), "a backup")
    assert [worker.stop() for worker in workers] == [0, 0]

    shutil.copytree(tmp_path / "backups", tmp_path / "before-upgrade")
    remake(deployment, "journal", 1)
    workers = start(tmp_path / "before-upgrade")
    for worker in workers:
        worker.wait(events=len(clicks), lag=0)
    assert workers[0].get("/digest") == workers[1].get("/digest")
