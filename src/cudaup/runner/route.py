"""A host's way to its sources through the controller, under cuda_relay or cuda_bundle."""

from collections.abc import Iterable, Sequence

from cudaup.artifacts import cache, certificates
from cudaup.artifacts.bundle import Bundled, damage
from cudaup.artifacts.relay import Relay
from cudaup.artifacts.upstream import Upstream
from cudaup.catalog.remote import conda_forge, default_indexes
from cudaup.errors import CudaupError
from cudaup.model.bundle import Bundle
from cudaup.model.host import Host
from cudaup.plan import Step
from cudaup.plan.actions import sh

# No step names these: EPEL's list of mirrors, CentOS 7's vault, and Julia's packages.
_IMPLIED = (
    "https://mirrors.fedoraproject.org",
    "https://vault.centos.org",
    "https://pkg.julialang.org",
)


class Route:
    def __init__(self, source: Bundle | cache.Cache | None, mirror: str | None) -> None:
        """The default source is the controller's own cache."""
        source = source or cache.own()
        self._bundle = source if isinstance(source, Bundle) else None
        self.source = Bundled(source) if isinstance(source, Bundle) else Upstream(source)
        self._relay = Relay(self.source)
        self._allow([mirror or ""], trusted=True)

    @property
    def port(self) -> int:
        """The relay's, on the controller."""
        return self._relay.server_port

    def admit(self, host: Host, steps: Sequence[Step] = ()) -> None:
        """Serve this host's own sources and those of these steps, or check the bundle for them."""
        self.source.problems.clear()
        self._allow(host.sources, trusted=False)
        if not any(step.preflight for step in steps):
            return
        if self._bundle and (problem := damage(self._bundle)):
            raise CudaupError(problem)
        if not self._bundle:
            actions = (action for step in steps for action in (*step.preflight, *step.actions))
            named = [*(action.shell for action in actions), conda_forge(), *_IMPLIED]
            self._allow([*named, *default_indexes()], trusted=True)

    def variables(self, port: int) -> str:
        """What remote/sh/relay.sh needs, where `port` on the host leads to the relay."""
        values = {
            "relay": f"http://{self._relay.login}@127.0.0.1:{port}",
            "relay_ca": certificates.authority(),
            "bundled": "yes" if self._bundle else "",
        }
        return "".join(f"{name}={sh(value)}\n" for name, value in values.items())

    def _allow(self, urls: Iterable[str], *, trusted: bool) -> None:
        if isinstance(self.source, Upstream):
            self.source.allow(urls, trusted=trusted)
