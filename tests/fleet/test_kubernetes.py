"""The manual's two commands, against a real API server on loopback. The hosts are pretended."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack

import driving
import pytest
from lab.cache import call
from lab.host import free_port
from safety.test_safeguards import Pretended, run
from stage import eventually

pytestmark = pytest.mark.slow

NODES = ("sound", "cordoned", "bad")


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    if not all(map(shutil.which, ("etcd", "kube-apiserver", "kubectl"))):
        pytest.skip("needs conda-forge's etcd, kubernetes-server and kubernetes-client")
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, key = free_port(), tmp_path / "key"
    call("openssl", "genrsa", "-out", key)
    (tmp_path / "tokens").write_text("lab,admin,1,system:masters\n")
    etcd = ["etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls={peer}", "--unsafe-no-fsync"]
    server = ["kube-apiserver", f"--etcd-servers={store}", f"--secure-port={port}", "--cert-dir=."]
    server += ["--bind-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    server += [f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"]
    server += ["--service-account-issuer=lab", "--token-auth-file=tokens"]
    address = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "lab", "cluster": address}],
        "users": [{"name": "lab", "user": {"token": "lab"}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    }
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("HOME", str(tmp_path))
    with ExitStack() as stack:
        for command in (etcd, server):
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path))
            stack.callback(process.kill)
        eventually(lambda: subprocess.run(["kubectl", "get", "--raw=/readyz"]).returncode == 0, 300)
        yield


def test_only_a_node_that_cudaup_drained_and_that_passed_is_resumed(cluster):
    for name in NODES:
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        node = json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
        subprocess.run(["kubectl", "create", "-f", "-"], input=node, text=True, check=True)
    call("kubectl", "cordon", "cordoned")
    commands = {}
    manual = (driving.ROOT / "docs/guides/fleet.md").read_text()
    exec(re.search(r"(?s)```python\n(.*?)```", manual)[1], {}, commands)

    errors = run(*(Pretended(n, works=n != "bad", cuda_wave=1, **commands) for n in NODES))

    assert errors[:2] == [None, None] and "previous driver is back" in str(errors[2])
    nodes = json.loads(call("kubectl", "get", "nodes", "-o", "json"))["items"]
    assert {
        node["metadata"]["name"]: node["metadata"]["labels"].get("drained-by")
        for node in nodes
        if node["spec"].get("unschedulable")
    } == {"cordoned": None, "bad": "cudaup"}
