"""OpenTofu and Packer themselves. docs/lab.md says how to get them."""

import base64
import email
import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import driving
import pytest
from stage import TORCH, WHEELS
from standin import wheels

from cudaup import inventory

pytestmark = pytest.mark.slow
EXAMPLES = driving.ROOT / "examples"
STAND_INS = ("--torch", "2.7", "--source", "wheels", "--prefix", "~/gpu")


def tool(name, *arguments, cwd):
    if not shutil.which(name):
        pytest.skip(f"needs {name} (see docs/lab.md)")
    done = subprocess.run([name, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def outputs(folder, **values):
    """Applies a configuration that needs no provider."""
    blocks = {name: {"value": value} for name, value in values.items()}
    (folder / "main.tf.json").write_text(json.dumps({"output": blocks}))
    tool("tofu", "apply", "-auto-approve", cwd=folder)


def test_tofus_output_drives_a_deploy(lab, mirror, tmp_path):
    hosts = {name: lab.host(distro="ubuntu-24.04", name=name) for name in ("gpu0", "gpu1")}
    data = {"ssh_hostname": "127.0.0.1", "ssh_user": "admin", "cuda_mirror": mirror.url}
    data |= {"ssh_config_file": hosts["gpu0"].ssh()[2], "_env": wheels.use(WHEELS)}
    for host in hosts.values():
        wheels.index(host.root / WHEELS.lstrip("/"), *TORCH)
    outputs(tmp_path, gpu_hosts={name: data | {"ssh_port": h.port} for name, h in hosts.items()})

    shipped = driving.ROOT / "inventories/from_terraform.py"
    ran = driving.cudaup("apply", shipped, "-y", "--json", *STAND_INS, cwd=tmp_path)
    assert set(ran.hosts) == {"gpu_hosts.gpu0", "gpu_hosts.gpu1"}, ran
    for host in hosts.values():
        said = host.run("gpu/envs/torch/bin/python -c 'import torch; print(torch.__version__)'")
        assert said.stdout.startswith("2.7.1")
    again = driving.cudaup("plan", shipped, "--json", *STAND_INS, cwd=tmp_path)
    assert [host["steps"] for host in again.hosts.values()] == [[], []]


def test_each_shape_of_output(tmp_path, refusal):
    def read(name, folder=tmp_path):
        return inventory.terraform(name, folder=folder, program="tofu")[0]

    tool("tofu", "version", cwd=tmp_path)
    assert "Has `tofu apply` run there?" in refusal(read, "one")
    assert "no such file" in refusal(read, "one", tmp_path / "mistyped")
    one = {"ssh_hostname": "10.0.0.1"}
    shapes = {"one": "10.0.0.1", "many": ["10.0.0.1"], "object": one | {"ssh_user": None}}
    outputs(tmp_path, **shapes, named={"@local": "10.0.0.1"}, none=[], stopped=[""])
    for name in shapes:
        assert read(name) == [(f"{name}.0", one)]
    assert read("named") == [("named.-local", one)]
    assert "has no hosts" in refusal(read, "none")
    assert "stopped.0 is neither an address" in refusal(read, "stopped")
    assert "It has many, named" in refusal(read, "gpu_hosts")


def test_the_terraform_example_makes_vms_that_both_inventories_find(ec2, tmp_path):
    """With the real AWS provider, against moto."""
    from moto.ec2 import ec2_backends

    folder = shutil.copytree(EXAMPLES / "terraform", tmp_path / "example")
    tool("tofu", "fmt", "-check", cwd=folder)
    plugins = Path(shutil.which("tofu")).parent.parent / "plugins"
    if not plugins.exists():
        pytest.skip("needs terraform-provider-aws beside tofu (see docs/lab.md)")
    main = folder / "main.tf"  # The package files the provider under Terraform's name for it.
    filed = next(plugins.glob("*/hashicorp/aws")).relative_to(plugins)
    main.write_text(main.read_text().replace("hashicorp/aws", str(filed)))
    tool("tofu", "init", f"-plugin-dir={plugins}", cwd=folder)
    tool("tofu", "validate", cwd=folder)

    name = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20260101"
    image = ec2_backends["123456789012"]["us-east-1"].amis[ec2.register_image(Name=name)["ImageId"]]
    image.owner_id = "099720109477"
    ec2.create_key_pair(KeyName="mine")
    firewall = ec2.create_security_group(GroupName="ssh", Description="SSH")["GroupId"]
    variables = ("-var=key_name=mine", f"-var=security_group_id={firewall}")
    parts = {
        "own_user_data_file": "#!/bin/sh\necho ${HOME} é\n",
        "user_data_file": "#cloud-config\n",
    }
    for name, text in parts.items():
        (folder / name).write_text(text)
    files = (f"-var={name}={name}" for name in parts)
    tool("tofu", "apply", "-auto-approve", *variables, *files, cwd=folder)
    vm = ec2.describe_instances()["Reservations"][0]["Instances"][0]["InstanceId"]
    sent = ec2.describe_instance_attribute(InstanceId=vm, Attribute="userData")["UserData"]["Value"]
    joined = email.message_from_bytes(gzip.decompress(base64.b64decode(sent)))
    assert [p.get_payload(decode=True).decode() for p in joined.get_payload()] == [*parts.values()]
    groups = (
        inventory.terraform("gpu_hosts", folder=folder, program="tofu"),
        inventory.aws({"cudaup": "true"}),
    )
    by_output, by_tag = ({data["ssh_hostname"] for _, data in hosts} for hosts, _ in groups)
    assert len(by_output) == 2
    assert by_output == by_tag


def test_the_packer_example_provisions_a_host_with_no_gpu(lab, mirror, tmp_path):
    """Its `amazon-ebs` source needs a plugin and a cloud, so only its syntax is checked."""
    example = EXAMPLES / "packer/gpu.pkr.hcl"
    tool("packer", "fmt", "-check", example, cwd=tmp_path)
    tool("packer", "validate", "-syntax-only", example, cwd=tmp_path)

    host = lab.host(gpus=())
    wheels.index(host.root / WHEELS.lstrip("/"), *TORCH)
    env = wheels.use(WHEELS) | {"REQUESTS_CA_BUNDLE": "/etc/ssl/certs/ca-certificates.crt"}
    settings = "".join(f"{key}={value}\n" for key, value in env.items())
    host.put("/etc/sudo.env", settings)
    host.put("/etc/sudoers.d/env", "Defaults env_file=/etc/sudo.env\n", mode=0o440)
    tool(sys.executable, "-m", "pip", "wheel", "--no-deps", driving.ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    source = (
        f'source "null" "lab" {{\nssh_host = "127.0.0.1"\nssh_port = {host.port}\n'
        f'ssh_username = "admin"\nssh_private_key_file = "{lab.key}"\n}}\n'
    )
    text = example.read_text()
    build = text[text.index("variable ") :].replace("amazon-ebs.ubuntu", "null.lab")
    (tmp_path / "lab.pkr.hcl").write_text(source + build)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/requirements.txt").write_text("torch==2.7.1\n")
    flags = "--project requirements.txt --env torch --gpu A10G --source wheels --prefix /opt/gpu"
    flags += f" --mirror {mirror.url}"
    variables = (f"-var=wheel={wheel}", f"-var=flags={flags}", "-var=folder=project")
    tool("packer", "build", *variables, ".", cwd=tmp_path)
    assert "requirements" not in host.run("ls -R /tmp", check=False).stdout
    host.run("/opt/gpu/envs/torch/bin/python -c 'import torch'")
