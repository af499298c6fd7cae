"""Hosts that Terraform, OpenTofu or Ansible already know, asked of the tool itself."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cudaup import settings
from cudaup.errors import BadInput, CudaupError
from cudaup.inventory.group import Data, Group, Host, exits_on_error, group, label, proxied

# Where Ansible has two names for a thing, the later one wins, as it does there.
_FROM_ANSIBLE = {
    "ansible_host": "ssh_hostname",
    "ansible_ssh_host": "ssh_hostname",
    "ansible_port": "ssh_port",
    "ansible_ssh_port": "ssh_port",
    "ansible_user": "ssh_user",
    "ansible_ssh_user": "ssh_user",
    "ansible_private_key_file": "ssh_key",
    "ansible_ssh_private_key_file": "ssh_key",
    **{key: key for key in settings.KEYS},
}
_SSH_ARGUMENTS = ("ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args")


@exits_on_error
def terraform(
    output: str,
    *,
    folder: str | Path = ".",
    program: str = "terraform",
    jump: str | None = None,
    **data: Any,
) -> Group:
    """An output that is a host, or a list or map of them: each an address, or its host data."""
    path = Path(folder).expanduser().absolute()
    outputs = _run_json(program, f"-chdir={path}", "output", "-json", "-no-color")
    if output not in outputs:
        others = f"It has {', '.join(outputs)}." if outputs else f"Has `{program} apply` run there?"
        raise BadInput(f"The state of {path} has no output {output!r}. {others}")
    value = outputs[output]["value"]
    if isinstance(value, dict) and "ssh_hostname" not in value:
        entries = list(value.items())
    else:
        entries = list(enumerate(value if isinstance(value, list) else [value]))
    hosts = (_output_host(label(output, str(key)), entry) for key, entry in entries)
    return group(hosts, f"The output {output!r} of {path} has no hosts.", jump, data)


@exits_on_error
def ansible(
    name: str, *, source: str | Path | None = None, jump: str | None = None, **data: Any
) -> Group:
    """A group with its children. The default source is the one that Ansible itself would use."""
    arguments = ["-i", str(Path(source).expanduser())] if source else []
    listing = _run_json("ansible-inventory", "--list", *arguments)
    variables = listing.pop("_meta")["hostvars"]
    hosts = (
        _ansible_host(host, variables.get(host, {}), data)
        for host in dict.fromkeys(_members(listing, name))
    )
    if_empty = f"Ansible has no hosts in the group {name!r}. Its groups are {', '.join(listing)}."
    return group(hosts, if_empty, jump, data)


def _run_json(*command: str) -> Data:
    # Ansible otherwise passes over a source that it cannot read, with a warning.
    env = os.environ | {"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true"}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=env)
    except OSError as error:
        raise CudaupError(f"This inventory needs `{command[0]}`: {error.strerror}.") from None
    try:
        done.check_returncode()
        return dict(json.loads(done.stdout))
    except (subprocess.CalledProcessError, ValueError):
        output = (done.stderr or done.stdout[:200]).decode(errors="replace").strip()
        raise CudaupError(f"`{shlex.join(command)}` gave no hosts:\n{output}") from None


def _output_host(name: str, entry: object) -> Host:
    data = entry if isinstance(entry, dict) else {"ssh_hostname": entry}
    address = data.get("ssh_hostname")
    if not isinstance(address, str) or not re.fullmatch(r"[\w.:-]+", address):
        raise BadInput(
            f"The output {name} is neither an address nor an object with one in ssh_hostname. "
            "A VM that is stopped, or has no public address, gives an empty one."
        )
    return name, {key: value for key, value in data.items() if value is not None}


def _members(listing: Data, name: str) -> Iterator[str]:
    entry = listing.get(name, {})
    yield from map(_plain, entry.get("hosts", ()))
    for child in entry.get("children", ()):
        yield from _members(listing, _plain(child))


def _ansible_host(host: str, variables: Data, group_data: Data) -> Host:
    """Convert a host's connection variables and cudaup's settings. The rest are other roles'."""

    def value(key: str) -> Any:
        found = _plain(variables.get(key, ""))
        if isinstance(found, dict) or re.search(r"\{[{%]", str(found)):
            raise BadInput(
                f"{host}: {key} is a template or a secret, which only a playbook works out. "
                "Give it a plain value."
            )
        return found

    data = {ours: value(key) for key, ours in _FROM_ANSIBLE.items() if key in variables}
    connection = str(value("ansible_connection") or "ssh").rpartition(".")[2]
    if connection == "local":
        return "@local", data
    if connection not in ("ssh", "smart", "paramiko", "paramiko_ssh"):
        raise BadInput(f"{host}: ansible_connection is {connection}, and cudaup needs SSH.")
    if "ssh_key" in data:
        data["ssh_key"] = os.path.expanduser(data["ssh_key"])
    if proxy := _proxy(host, " ".join(map(value, _SSH_ARGUMENTS))):
        option, text = proxy
        # paramiko would fill in %p from ssh_config alone, and so miss the host's own port.
        text = text.replace("%p", str((group_data | data).get("ssh_port", "%p")))
        data |= proxied(option, text, group_data)
    return label(host), {"ssh_hostname": host} | data


def _proxy(host: str, arguments: str) -> tuple[str, str] | None:
    """Find the ssh_config option and value for a proxy among ssh's arguments."""
    try:
        words = "\n".join(shlex.split(arguments))
    except ValueError as error:
        raise BadInput(f"{host}: its arguments for ssh cannot be read: {error}.") from None
    found = re.search(r"(?m)^(?:-J\n?|-o\n?(?i:proxy(?:jump|(command)))[ =]+)(.+)", words)
    if not found or found[2] == "none":
        return None
    return "ProxyCommand" if found[1] else "ProxyJump", found[2]


def _plain(value: Any) -> Any:
    """Unwrap text that Ansible marks as coming from a dynamic source."""
    return value.get("__ansible_unsafe", value) if isinstance(value, dict) else value
