"""Install a matching NVIDIA driver, CUDA, cuDNN and framework, and prove that it computes."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cudaup.deploy import clean, install, remove, rollback, verify

__all__ = ["clean", "install", "remove", "rollback", "verify"]


def __getattr__(name: str) -> object:
    """Import the operations on first use: most commands have no need of pyinfra."""
    if name not in __all__:
        raise AttributeError(f"module 'cudaup' has no attribute {name!r}")
    return getattr(import_module("cudaup.deploy"), name)
