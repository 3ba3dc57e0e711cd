"""Part of infra/validate: checks what Compose and Kustomize made of the files, in the folder it is given."""

import json
import sys
from pathlib import Path

import kubernetes_validate
import yaml

KUBERNETES = "1.33"
NEEDS_MAILBOX = {"poller": True, "parser": False, "writer": False, "acknowledger": True}


def check_compose(services):
    for role, needs_mailbox in NEEDS_MAILBOX.items():
        assert services[role]["command"] == ["worker", role], role
        assert ("mailbox-secret" in json.dumps(services[role])) == needs_mailbox, f"{role}: mailbox secret"
    assert not any(service.get("ports") for service in services.values()), "a port is published"


def check_kubernetes(resources):
    named = {(each["kind"], each["metadata"]["name"]): each for each in resources}
    for resource in resources:
        if not resource["apiVersion"].startswith("keda.sh/"):
            kubernetes_validate.validate(resource, KUBERNETES, strict=True)
    for role, needs_mailbox in NEEDS_MAILBOX.items():
        pod = named["Deployment", f"mailferry-{role}"]["spec"]["template"]["spec"]
        (worker,) = pod["containers"]
        assert worker["args"] == ["worker", role], role
        assert ("mailferry-mailboxes" in json.dumps(pod)) == needs_mailbox, f"{role}: mailbox secret"
        assert pod["securityContext"]["runAsNonRoot"], f"{role}: may be root"
        assert worker["resources"]["limits"].keys() == {"cpu", "memory"}, f"{role}: limits"
        assert {"livenessProbe", "readinessProbe"} <= worker.keys(), f"{role}: probes"
        assert ("ConfigMap", pod["volumes"][0]["configMap"]["name"]) in named, f"{role}: configuration"
    for role in ("parser", "writer"):
        scaling = named["ScaledObject", f"mailferry-{role}"]["spec"]
        (trigger,) = scaling["triggers"]
        assert "replicas" not in named["Deployment", scaling["scaleTargetRef"]["name"]]["spec"], f"{role}: replicas"
        assert trigger["metadata"]["queueName"] == f"mailferry.{role}", f"{role}: queue"
        assert ("TriggerAuthentication", trigger["authenticationRef"]["name"]) in named, f"{role}: authentication"


def dashboard_as_rules():
    """So that promtool parses its queries."""
    panels = json.loads((Path(__file__).parent / "observability/dashboard.json").read_text())["panels"]
    rules = [
        {"record": f"panel:{panel['id']}", "expr": target["expr"].replace("$__rate_interval", "5m")}
        for panel in panels
        for target in panel["targets"]
    ]
    return yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]})


if __name__ == "__main__":
    rendered = Path(sys.argv[1])
    check_compose(json.loads((rendered / "compose.json").read_text())["services"])
    check_kubernetes(list(yaml.safe_load_all((rendered / "kubernetes.yaml").read_text())))
    (rendered / "dashboard-queries.yaml").write_text(dashboard_as_rules())
