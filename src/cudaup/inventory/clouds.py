"""Running VMs by tag, through each cloud's own SDK and the credentials that it finds.

Left alone, an SDK with no other credentials asks this machine's metadata service. Here it does so
only if its own variable for that is set.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cudaup.errors import BadInput, CudaupError
from cudaup.inventory.group import Data, Group, exits_on_error, group, label

Tags = Mapping[str, str]
AWS_PAGE = 1000


@dataclass(frozen=True)
class _Vm:
    name: str
    """Unique in the cloud, since pyinfra takes hosts of one name for one host."""
    private: str | None
    public: str | None


@exits_on_error
def aws(
    tags: Tags,
    *,
    region: str | None = None,
    private: bool = False,
    jump: str | None = None,
    **data: Any,
) -> Group:
    """The running EC2 instances that have all these tags. The default region is the profile's."""
    return _tagged("AWS", tags, _on_aws(tags, region), private, jump, data)


@exits_on_error
def gcp(
    labels: Tags,
    *,
    project: str | None = None,
    private: bool = False,
    jump: str | None = None,
    **data: Any,
) -> Group:
    """The running VMs with all these labels, in any zone. The default project is gcloud's."""
    return _tagged("Google Cloud", labels, _on_gcp(labels, project), private, jump, data)


@exits_on_error
def azure(
    tags: Tags,
    *,
    subscription: str | None = None,
    private: bool = False,
    jump: str | None = None,
    **data: Any,
) -> Group:
    """The running VMs that have all these tags. The default is $AZURE_SUBSCRIPTION_ID."""
    return _tagged("Azure", tags, _on_azure(tags, subscription), private, jump, data)


def _tagged(
    cloud: str, tags: Tags, vms: Iterable[_Vm], private: bool, jump: str | None, data: Data
) -> Group:
    # No tags would mean every VM of the account.
    if not (isinstance(tags, Mapping) and tags and all(isinstance(v, str) for v in tags.values())):
        raise BadInput(f'Name the VMs on {cloud} by one tag or more, as text: {{"gpu": "true"}}.')
    hosts = []
    for vm in vms:
        address = vm.private if private or jump else vm.public or vm.private
        if not address:
            raise CudaupError(f"{vm.name} is running on {cloud}, but has no address to reach.")
        hosts.append((vm.name, {"ssh_hostname": address}))
    wanted = " and ".join(f"{key}={value}" for key, value in tags.items())
    hosts.sort(key=lambda host: host[0])
    return group(hosts, f"No running VM on {cloud} has {wanted}.", jump, data)


@contextmanager
def _extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise CudaupError(
            f"This inventory needs cudaup's extra {name!r} ({error}). "
            f"In cudaup's checkout, run: pip install '.[{name}]'"
        ) from None


def _on_aws(tags: Tags, region: str | None) -> Iterator[_Vm]:
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    with _extra("aws"):
        import boto3
        from botocore import exceptions

    wanted = {f"tag:{key}": value for key, value in tags.items()}
    wanted["instance-state-name"] = "running"
    try:
        # boto3 reads AWS_DEFAULT_REGION only, where the aws command reads this first.
        ec2 = boto3.Session().client("ec2", region or os.environ.get("AWS_REGION"))
        pages = ec2.get_paginator("describe_instances").paginate(
            Filters=[{"Name": name, "Values": [value]} for name, value in wanted.items()],
            PaginationConfig={"PageSize": AWS_PAGE},
        )
        for vm in pages.search("Reservations[].Instances[]"):
            name = next((tag["Value"] for tag in vm["Tags"] if tag["Key"] == "Name"), "")
            yield _Vm(
                label(name, vm["InstanceId"]),
                vm.get("PrivateIpAddress") or vm.get("Ipv6Address"),
                vm.get("PublicIpAddress"),
            )
    except exceptions.NoRegionError:
        raise BadInput("No AWS region is set. Give region=, or set AWS_REGION.") from None
    except exceptions.NoCredentialsError:
        raise CudaupError(
            "There are no AWS credentials. Run `aws configure`, or set AWS_PROFILE. "
            "To use this machine's role, set AWS_EC2_METADATA_DISABLED=false."
        ) from None
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise CudaupError(f"AWS did not list its instances: {error}") from None


def _on_gcp(labels: Tags, project: str | None) -> Iterator[_Vm]:
    os.environ.setdefault("NO_GCE_CHECK", "true")  # It is read on import.
    with _extra("gcp"):
        import google.auth
        from google.api_core.exceptions import GoogleAPIError
        from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
        from google.cloud import compute_v1

    try:
        credentials, default_project = google.auth.default()
        if not (project := project or default_project):
            raise BadInput("No Google Cloud project is set. Give project=.")
        client = compute_v1.InstancesClient(credentials=credentials)
        for zone, found in client.aggregated_list(project=project):
            for vm in found.instances:
                if vm.status == "RUNNING" and labels.items() <= dict(vm.labels).items():
                    nic = vm.network_interfaces[0]
                    public = next((config.nat_i_p for config in nic.access_configs), None)
                    name = label(vm.name, zone.removeprefix("zones/"), project)
                    yield _Vm(name, nic.network_i_p or nic.ipv6_address, public)
    except DefaultCredentialsError as error:
        raise CudaupError(
            "There are no Google Cloud credentials. Run `gcloud auth application-default login`. "
            f"To use this machine's account, set NO_GCE_CHECK=false. {error.args[0]}"
        ) from None
    except (GoogleAuthError, GoogleAPIError, OSError) as error:
        raise CudaupError(f"Google Cloud did not list its VMs: {error}") from None


def _on_azure(tags: Tags, subscription: str | None) -> Iterator[_Vm]:
    with _extra("azure"):
        from azure.core.exceptions import AzureError, ClientAuthenticationError
        from azure.identity import DefaultAzureCredential
        from azure.mgmt.compute import ComputeManagementClient
        from azure.mgmt.network import NetworkManagementClient

    if not (subscription := subscription or os.environ.get("AZURE_SUBSCRIPTION_ID")):
        raise BadInput(
            "No Azure subscription is set. Give subscription=, or set AZURE_SUBSCRIPTION_ID."
        )
    try:
        chosen = "AZURE_TOKEN_CREDENTIALS" in os.environ
        without = {} if chosen else {"exclude_managed_identity_credential": True}
        credential = DefaultAzureCredential(**without)
        machines = ComputeManagementClient(credential, subscription).virtual_machines
        network = NetworkManagementClient(credential, subscription)
        # A plain listing has no power states, and one of states has no tags.
        states = _by_id(machines.list_all(status_only="true"))
        nics = _by_id(network.network_interfaces.list_all())
        publics = _by_id(network.public_ip_addresses.list_all())
        vms = _by_id(machines.list_all())
    except ClientAuthenticationError as error:
        raise CudaupError(
            "There are no Azure credentials that work. Run `az login`. To use this machine's "
            f"identity, set AZURE_TOKEN_CREDENTIALS=prod. {error.message}"
        ) from None
    except AzureError as error:
        raise CudaupError(f"Azure did not list its VMs: {error}") from None
    for key, vm in vms.items():
        view = key in states and states[key].instance_view
        running = view and any(status.code == "PowerState/running" for status in view.statuses)
        if running and _folded(tags) <= _folded(vm.tags or {}):
            nic = nics[_primary(vm.network_profile.network_interfaces).id.lower()]
            ip = _primary(nic.ip_configurations)
            public = ip.public_ip_address and publics.get(ip.public_ip_address.id.lower())
            name = label(vm.name, key.split("/")[4])
            yield _Vm(name, ip.private_ip_address, public and public.ip_address)


def _by_id(resources: Iterable[Any]) -> dict[str, Any]:
    """Index resources by lower-case id, since Azure spells one id in different cases."""
    return {resource.id.lower(): resource for resource in resources}


def _primary(choices: list[Any]) -> Any:
    return max(choices, key=lambda choice: bool(choice.primary))


def _folded(tags: Tags) -> set[tuple[str, str]]:
    """Fold the case of tags' names. On Azure, it counts only in their values."""
    return {(name.lower(), value) for name, value in tags.items()}
