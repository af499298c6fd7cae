from dataclasses import replace

import pytest

from cudaup import settings
from cudaup.catalog import Catalog, read
from cudaup.catalog.describe import describe
from cudaup.errors import Conflict
from cudaup.resolve import resolve


@pytest.fixture(scope="module")
def catalog():
    return Catalog(read)


@pytest.fixture(scope="module")
def host(catalog):
    def build(gpus="T4", os="ubuntu-22.04", installed=None, arch=None, **facts):
        machine = describe(catalog, os=os, gpu=None, arch=arch, installed_driver=installed)
        cards = tuple(catalog.gpu(name) for name in gpus.split("+") if name)
        return replace(machine, gpus=cards, **facts)

    return build


@pytest.fixture(scope="module")
def ask(catalog):
    return lambda machine, **data: resolve(settings.parse(data, catalog), machine, catalog)


@pytest.fixture(scope="module")
def refused(ask):
    """Return the conflict that a request meets, after solving each of its suggestions."""

    def run(machine, **data):
        with pytest.raises(Conflict) as caught:
            ask(machine, **data)
        for suggestion in caught.value.suggestions:
            ask(machine, **data | suggestion.settings)
        return caught.value

    return run
