"""Real TensorFlow, JupyterLab and conda-forge libraries: several gigabytes each."""

import re

import pytest
from components import standins
from stage import changes

pytestmark = pytest.mark.slow

# Runs one cell through the server's own API, as the browser does.
NOTEBOOK = """
import json, sys
from tornado import httpclient, ioloop, websocket

async def main(code, token):
    headers, base = {"Authorization": f"token {token}"}, f"127.0.0.1:{sys.argv[1]}/api/kernels"
    body, client = json.dumps({"name": "cudaup-tensorflow"}), httpclient.AsyncHTTPClient()
    started = await client.fetch(f"http://{base}", method="POST", body=body, headers=headers)
    address = f"ws://{base}/{json.loads(started.body)['id']}/channels"
    request = httpclient.HTTPRequest(address, headers=headers, request_timeout=300)
    socket = await websocket.websocket_connect(request)
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "1", "version": "5.3"}
    fields = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    socket.write_message(json.dumps({**fields, "content": {"code": code, "silent": False}}))
    while True:
        message = json.loads(await socket.read_message())
        content, ours = message["content"], message["parent_header"].get("msg_id") == "1"
        print(content.get("text") or content.get("evalue") or "", end="")
        if ours and content.get("execution_state") == "idle":
            return

ioloop.IOLoop.current().run_sync(lambda: main(sys.argv[2], open(sys.argv[3]).read()))
"""
CELL = """
import os, tensorflow as tf
from tensorflow.compiler.tf2tensorrt import _pywrap_py_utils as trt
print("gpus", len(tf.config.list_physical_devices("GPU")), "uid", os.getuid())
print("tensorrt", trt.is_tensorrt_enabled(), trt.get_loaded_tensorrt_version())
open("result.txt", "w").write("mine")
"""
PORT = 18888


def checks(answer):
    assert answer["checks"], answer["error"]
    return {check["name"]: check for check in answer["checks"]}


def test_a_notebook_finds_tensorflows_libraries_and_needs_the_token(stage, mirror, tmp_path):
    standins.tensorrt_8(mirror)
    on = stage(data={"_env": {}})
    host = on.host
    standins.catalog(mirror, tmp_path, more=f"component.jupyter.port = {PORT}")
    flags = ("--tensorflow", "2.15", "--source", "conda", "--components", "jupyter,tensorrt,nccl")

    applied = on.cudaup("apply", *flags)

    found = checks(applied.hosts[host.name])
    assert [found[name]["status"] for name in ("jupyter", "tensorrt", "nccl")] == ["passed"] * 3
    assert on.steps(*flags) == []
    status = f"curl -s -o /dev/null -w '%{{http_code}}' http://127.0.0.1:{PORT}/api/kernels"
    assert host.run(status).stdout == host.run(f"{status}?token=wrong").stdout == "403"

    secret = "/var/lib/cudaup-jupyter/token"
    token = host.run(f"cat {secret}", "root").stdout
    assert re.fullmatch("[0-9a-f]{48}", token)
    assert host.run(f"cat {secret}", "guest", check=False).returncode != 0
    host.put("/tmp/notebook.py", NOTEBOOK)
    host.put("/tmp/cell.py", CELL)
    python = "/opt/cudaup/jupyter/bin/python"
    output = host.run(
        f'{python} /tmp/notebook.py {PORT} "$(cat /tmp/cell.py)" {secret}', "root"
    ).stdout
    assert re.search(r"gpus 1 uid [1-9]", output), output
    assert "tensorrt True (8, 6, 1)" in output

    seen = "journalctl -u cudaup-jupyter; cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ; true"
    assert token not in host.run(seen, "root").stdout + applied.stdout + applied.stderr

    assert "is in use" in on.error("remove")  # The notebook's kernel still runs.
    host.run("systemctl restart cudaup-jupyter", "root")
    on.succeeds("remove")
    assert host.run("id cudaup-jupyter", check=False).returncode != 0
    assert host.run(status, check=False).stdout == "000"
    kept = host.run(
        "find /var/lib/cudaup-jupyter -name result.txt -user root -o -name token", "root"
    )
    assert kept.stdout.split() == ["/var/lib/cudaup-jupyter/result.txt"]


def test_conda_forges_libraries_in_a_prefix_with_no_root(stage, tmp_path):
    on = stage(user="guest", gpus=["20b0"], data={"cuda_prefix": "~/stack"})
    host, home = on.host, ["/home/guest"]
    before = host.snapshot(home)
    names = ("nccl", "cutensor", "cusparselt", "nsight", "compat")
    flags = ("--cuda", "13.1", "--components", ",".join(names))

    found = checks(on.apply(*flags))

    assert [found[name]["status"] for name in names] == ["passed"] * 4 + ["skipped"], found
    assert found["nccl"]["detail"] == "NCCL 2.29.3 loads"
    assert on.steps(*flags) == []
    source = "#include <nccl.h>\nint main() { int v; ncclGetVersion(&v); return v != 22903; }"
    host.put("/tmp/version.cu", source)
    host.run(
        ". ~/stack/env.sh && ncu --version && nvcc /tmp/version.cu -o /tmp/version -lnccl "
        "-I$NCCL_HOME/include -L$NCCL_HOME/lib -Xlinker -rpath=$NCCL_HOME/lib && /tmp/version",
        "guest",
    )
    on.succeeds("remove")
    assert changes(before, host.snapshot(home)) == []


@pytest.mark.slow
def test_jupyter_installs_converges_and_goes_on_dnf(stage):
    on = stage(distro="rocky-9")
    flags = ("--torch", "2.7", "--source", "wheels", "--components", "jupyter")
    checks = on.succeeds("apply", *flags)["checks"]
    assert {check["status"] for check in checks if "jupyter" in check["name"]} == {"passed"}
    assert on.steps(*flags) == []
    on.succeeds("remove")
    assert on.host.run("systemctl cat cudaup-jupyter", check=False).returncode
    assert not (on.host.root / "opt/cudaup").exists()
