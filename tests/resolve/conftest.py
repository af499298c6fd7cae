from dataclasses import replace

import pytest

from cudaup import settings
from cudaup.catalog import Catalog, read
from cudaup.errors import Conflict
from cudaup.facts.describe import describe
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
    """The conflict that a request meets, once each of its ways out has been typed in and solved."""

    def run(machine, **data):
        with pytest.raises(Conflict) as caught:
            ask(machine, **data)
        for way in caught.value.ways_out:
            typed = dict(word.split("=") for word in way.partition(" (")[0].split())
            ask(machine, **data | typed)
        return caught.value

    return run
