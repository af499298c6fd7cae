"""Installs cudaup and runs its deploy, at each boot until that has ended. Python 3.6 or later."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
from http.client import HTTPException
from pathlib import Path
from typing import Any, Dict
from urllib.parse import unquote
from urllib.request import urlopen

HERE = Path("/var/lib/cudaup")
WORK, TOOL, RESULT = HERE / "work", HERE / "tool", HERE / "result.json"
MAX_BOOTS = 3
BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
)


class Failed(Exception):
    pass


def main(again: bool) -> None:
    os.umask(0o022)
    fcntl.flock(os.open(HERE, os.O_RDONLY), fcntl.LOCK_EX)
    result = {"state": "pending", "boots": 0} if again else json.loads(RESULT.read_text())
    if result["state"] not in ("done", "failed"):
        try:
            deploy(json.loads((HERE / "wanted.json").read_text()), result)
        except Exception as error:
            # A shutdown takes the network first. That is no failure: the next boot resumes.
            if subprocess.getoutput("systemctl is-system-running") != "stopping":
                save(result, state="failed", error=re.sub(r"://[^/@ ]*@", "://***@", str(error)))
    shutil.rmtree(WORK, ignore_errors=True)
    if result["state"] != "done":
        hint = "To try again: /var/lib/cloud/scripts/per-boot/cudaup --again"
        sys.exit(f"cudaup: {result['state']}. {result.get('error')}\n{hint}")


def deploy(wanted: Dict[str, Any], result: Dict[str, Any]) -> None:
    if result["boots"] >= MAX_BOOTS:
        raise Failed(f"The install had not ended after {MAX_BOOTS} boots.")
    installed = result["state"] in ("rebooting", "reboot-needed")
    save(result, state="running", boots=result["boots"] + 1, error=None)
    use_host_settings()
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir(0o700)
    keep_cloud_init_waiting()
    if not installed:
        if wanted["lock"]:
            fetch(*wanted["lock"]).replace(HERE / "cudaup.lock")
        install(wanted)
    status = run(TOOL / "bin/cudaup", "apply", "-y", "--json", *wanted["flags"])
    (host,) = json.loads((WORK / "answer").read_text())["hosts"]
    result.update(stack=host["stack"], checks=host.get("checks", []))
    jobs = Path("/sys/module/nvidia_uvm/refcnt")
    if status == 0:
        save(result, state="done")
    elif status != 3:
        raise Failed(host["error"])
    elif result["boots"] == MAX_BOOTS:
        raise Failed(f"The driver still needs a reboot after {MAX_BOOTS} boots.")
    elif not wanted["reboot"] or (jobs.exists() and int(jobs.read_text())):
        save(result, state="reboot-needed", error="It resumes at the next boot.")
    else:
        save(result, state="rebooting")
        run("systemctl", "reboot")
        time.sleep(3600)  # Were this to return, cloud-init would say "done".
        raise Failed("The reboot did not happen.")


def use_host_settings() -> None:
    """cloud-init passes on no home folder, proxy or private CA."""
    file = Path("/etc/environment")
    text = file.read_text("utf-8") if file.exists() else ""
    os.environ.update(re.findall(r"(?m)^(?:export )?(?!PATH=)(\w+)=[\"']?(.*?)[\"']?\s*$", text))
    os.environ.update(HOME=os.path.expanduser("~root"), LC_ALL="C.UTF-8")
    bundles = list(filter(os.path.exists, [os.environ.get("SSL_CERT_FILE", ""), *BUNDLES]))
    if not bundles:
        raise Failed("This image has no CA certificates.")
    os.environ["SSL_CERT_FILE"] = bundles[0]
    if "CONDA_CHANNEL_ALIAS" in os.environ:  # micromamba reads only its own name for it.
        os.environ.setdefault("MAMBA_CHANNEL_ALIAS", os.environ["CONDA_CHANNEL_ALIAS"])
    os.environ.setdefault("REQUESTS_CA_BUNDLE", os.environ["SSL_CERT_FILE"])


def keep_cloud_init_waiting() -> None:
    """Asked to stop by a shutdown, it would tell whoever waits for it that all is done."""
    stop = "[Service]\nKillMode=process\nKillSignal=SIGKILL\nSuccessExitStatus=SIGKILL\n"
    for unit in ("cloud-final", "cloud-init-main"):
        folder = Path(f"/run/systemd/system/{unit}.service.d")
        folder.mkdir(exist_ok=True)
        (folder / "cudaup.conf").write_text(stop)
    run("systemctl", "daemon-reload")


def install(wanted: Dict[str, Any]) -> None:
    """With a Python of its own, since the image's may be old or have no venv."""
    source, sha256 = wanted["from"], wanted["sha256"]
    git = ["git"] if source.startswith("git+") else []
    source = source if git else fetch(source, sha256).as_uri()
    path, sha256 = wanted["micromamba"][os.uname().machine]
    alias = os.environ.get("CONDA_CHANNEL_ALIAS", "").rstrip("/")
    channel = f"{alias}/conda-forge/" if alias else wanted["channel"]
    with tarfile.open(fetch(channel + path, sha256)) as archive:
        program = archive.extractfile("bin/micromamba")
        assert program
        (WORK / "micromamba").write_bytes(program.read())
    (WORK / "micromamba").chmod(0o700)
    shutil.rmtree(TOOL, ignore_errors=True)
    env = {"XDG_CACHE_HOME": str(WORK), "MAMBA_SSL_VERIFY": os.environ["SSL_CERT_FILE"]}
    create = ["create", "-y", "-r", WORK, "-p", TOOL, "--override-channels", "-c", "conda-forge"]
    run(WORK / "micromamba", *create, "python=3.12", "uv", *git, **env)
    env["PATH"] = f"{TOOL}/bin:{os.environ['PATH']}"
    run(TOOL / "bin/uv", "pip", "install", "-q", "-p", TOOL, f"cudaup @ {source}", **env)
    link = Path("/usr/local/bin/cudaup")
    if not os.path.lexists(link):
        link.symlink_to(TOOL / "bin/cudaup")


def fetch(url: str, sha256: str) -> Path:
    for pause in (1, 4, 16, 64, 0):
        try:
            with urlopen(url, timeout=60) as response:
                content = response.read()
            break
        except (OSError, HTTPException) as error:
            if not pause or getattr(error, "code", 0) in (401, 403, 404):
                raise Failed(f"Could not download {url}: {error}") from None
            time.sleep(pause)
    if sha256 and hashlib.sha256(content).hexdigest() != sha256:
        raise Failed(f"{url} does not have the expected hash.")
    path = WORK / unquote(url).rpartition("/")[2]
    path.write_bytes(content)
    return path


def run(*command: Any, **env: str) -> int:
    """Raises on a failure, unless the command has left an answer in JSON."""
    lines = []
    with open(WORK / "answer", "w") as answer:
        env = {**os.environ, **env}
        child = subprocess.Popen(command, stdout=answer, stderr=subprocess.PIPE, env=env, cwd="/")
    for line in child.stderr or ():
        os.write(2, line)
        lines.append(line.decode(errors="replace").strip())
    if child.wait() and not (WORK / "answer").read_bytes().startswith(b"{"):
        raise Failed(f"{Path(command[0]).name} failed: {' '.join(lines[-4:])}")
    return child.returncode


def save(result: Dict[str, Any], **news: Any) -> None:
    result.update(news)
    with open(f"{RESULT}.new", "w") as file:
        print(json.dumps(result, indent=2), file=file, flush=True)
        os.fsync(file)
    os.replace(file.name, RESULT)
    print("cudaup:", result["state"], flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] == ["--again"])
