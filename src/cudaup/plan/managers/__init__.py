"""One module for each package manager. remote/sh has the functions that their actions call."""

from cudaup.plan.context import PlanContext
from cudaup.plan.managers.apt import Apt
from cudaup.plan.managers.base import REFRESH, USE_PACKAGES, Manager, get_key, if_available
from cudaup.plan.managers.dnf import Dnf, Yum
from cudaup.plan.managers.zypper import Zypper

__all__ = ["REFRESH", "USE_PACKAGES", "Manager", "get_key", "if_available", "manager_for"]

_MANAGERS: dict[str, type[Apt | Dnf | Zypper]] = {
    "apt": Apt,
    "dnf": Dnf,
    "yum": Yum,
    "zypper": Zypper,
}


def manager_for(context: PlanContext) -> Manager:
    assert context.platform, "the resolver chooses packages only where there is a package manager"
    return _MANAGERS[context.platform.manager](context, context.platform)
