"""Whether a host's driver has an update, or has reached its end of life."""

from datetime import date

from cudaup.catalog import Catalog
from cudaup.model.host import Host


def advisories(host: Host, catalog: Catalog) -> tuple[str, ...]:
    """Say that the driver has an update, or will get no more."""
    driver, lines = host.machine.driver, []
    if not driver or driver.origin == "outside":
        return ()
    if driver.update:
        lines.append(f"Driver {driver.update} is available. To take it, set cuda_update=true.")
    elif host.driver_state.offers == ():
        lines.append("The driver's package source did not answer, so an update may be waiting.")
    if end_of_life(host, catalog):
        lines.append(f"NVIDIA no longer makes security fixes for driver {driver.branch}.")
    return tuple(lines)


def end_of_life(host: Host, catalog: Catalog) -> bool:
    """Whether the driver's branch has ended. One that is newer than the catalog has not."""
    driver = host.machine.driver
    if not driver or driver.origin == "outside" or driver.branch > catalog.branches[-1].number:
        return False
    month = date.today().isoformat()[:7]
    return not any(b.number == driver.branch and b.until >= month for b in catalog.branches)
