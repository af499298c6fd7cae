"""`cudaup cloud-init`."""

from typing import Any

import click

from cudaup import catalog, settings
from cudaup.cli import options
from cudaup.cloudinit import source, user_data
from cudaup.errors import BadInput, Conflict
from cudaup.facts.bare import bare_host
from cudaup.plan import install
from cudaup.report import plan as text


@click.command("cloud-init")
@click.option(
    "--from", "url", metavar="URL", required=True, help="cudaup's wheel or git repository."
)
@options.setting_flags(settings.keys_for("cloud-init"))
@click.option("--reboot/--no-reboot", default=True, help="Default: reboot if the driver needs it.")
@click.option("--boothook", is_flag=True, help="Print a script, and not a cloud-config.")
@options.machine_flags
def cloud_init(url: str, reboot: bool, boothook: bool, **flags: Any) -> None:
    """Print user-data that sets a VM up at its first boot.

    With --os it first plans for that machine, and prints no user-data if there is a conflict. On
    the VM, `cloud-init status --wait` waits for the outcome, which is in
    /var/lib/cudaup/result.json.

    \b
    Examples:
      cudaup cloud-init --from git+https://git.example/cudaup.git@COMMIT \\
          --tensorflow 2.15 --instance aws:g5.xlarge --os ubuntu-22.04
      cudaup cloud-init --torch latest \\
          --from https://files.example/cudaup-0.1.0-py3-none-any.whl
    """
    origin, known = source.parse(url), catalog.load()
    machine = options.described(flags, known)
    data = options.given(flags, local=False)
    is_url = "://" in data.get("cuda_lock", "")
    lock_url = source.parse_lock(data.pop("cuda_lock")) if is_url else None
    if lock_url and machine:
        raise BadInput(
            "Only the VM downloads the lock file, so --os has nothing to plan with. "
            "To check it, give the file itself to `cudaup plan`."
        )
    request = settings.parse(data, known, strict=True)
    lines = ["Nothing was resolved. Add --os and a GPU to find a conflict before the VM starts."]
    if lock_url:
        lines = ["Nothing was resolved. The VM downloads the lock file, and checks its hash."]
    if machine:
        # Here it only describes. On the VM it would let a missing GPU pass.
        data.pop("cuda_gpu", None)
        try:
            plan = install(request, bare_host(machine, request.prefix, known), known)
        except Conflict as conflict:
            click.echo("\n".join(text.refusal(conflict)), err=True)
            raise SystemExit(conflict.exit_status) from None
        lines = text.plan_lines(plan)

    data.pop("cuda_lock", None)
    names = {option.name: option.opts[0] for option in cloud_init.params}
    words = [f"{names[key]}={data[key]}" for key in names if key and key in data]
    lock = lock_url or request.lock
    document = user_data(origin, words, known, reboot=reboot, lock=lock, boothook=boothook)
    click.echo("\n".join(lines), err=True)
    click.echo(document, nl=False)
