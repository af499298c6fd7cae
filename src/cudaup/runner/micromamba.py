"""micromamba, fetched once by the controller for hosts that may have no way to download it."""

import base64
import gzip
import hashlib
import io
import tarfile
from functools import cache

from gevent.lock import Semaphore

from cudaup.catalog import Catalog
from cudaup.errors import CudaupError

_one_at_a_time = Semaphore()


def payload(catalog: Catalog, arch: str) -> str:
    """The program, gzipped and in base64."""
    build = catalog.packages.micromamba[arch]
    with _one_at_a_time:
        return _payload(build.path, build.sha256)


@cache
def _payload(path: str, sha256: str) -> str:
    from cudaup.catalog.remote import Web, conda_forge

    try:
        response = Web().get(conda_forge() + path)
    except CudaupError as error:
        raise CudaupError(
            f"This machine could not fetch micromamba. {error} Check its proxy, or set "
            "CONDA_CHANNEL_ALIAS to a mirror. Nothing was changed."
        ) from None
    if hashlib.sha256(response.content).hexdigest() != sha256:
        raise CudaupError(f"{path} does not have the expected hash. Nothing was changed.")
    with tarfile.open(fileobj=io.BytesIO(response.content)) as archive:
        program = archive.extractfile("bin/micromamba")
        assert program
        return base64.encodebytes(gzip.compress(program.read(), compresslevel=1)).decode()
