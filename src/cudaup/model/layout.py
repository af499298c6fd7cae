"""Where things are under a prefix. remote/sh/run.sh names the state folder's own files."""

from dataclasses import dataclass

SYSTEM_PREFIX = "/opt/cudaup"


@dataclass(frozen=True)
class Layout:
    prefix: str = SYSTEM_PREFIX
    system_wide: bool = True

    def path(self, name: str) -> str:
        return f"{self.prefix}/{name}"

    @property
    def store(self) -> str:
        """The folder of all builds."""
        return self.path(".cudaup/store")

    def build_of(self, path: str) -> str | None:
        """The folder of the build that holds `path`, if one does."""
        inside = path.removeprefix(f"{self.store}/")
        return f"{self.store}/{inside.partition('/')[0]}" if inside != path else None

    def environment(self, name: str) -> str:
        return self.path(f"envs/{name}")

    def toolkit(self, release: str) -> str:
        return self.path(f"toolkits/{release}")

    def kernel_spec(self, environment: str) -> str:
        share = "/usr/local/share" if self.system_wide else self.path("share")
        return f"{share}/jupyter/kernels/cudaup-{environment}/kernel.json"

    def component_manifest(self, name: str) -> str:
        """The file that tells verification what to check."""
        return self.path(f"components/{name}.json")

    def component_profile(self, name: str) -> str:
        if self.system_wide:
            return f"/etc/profile.d/cudaup-{name}.sh"
        return self.path(f"components/{name}.sh")
