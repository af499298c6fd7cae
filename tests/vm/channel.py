"""The few conda-forge packages that the VM needs. The whole index takes it minutes to read."""

import asyncio
import json

import rattler
import requests
from lab.cache import cached, write

from cudaup import catalog

SPECS = ("python=3.12", "pip", "uv")  # micromamba adds pip to every Python.


def publish(mirror):
    folder = built()
    for path in folder.glob("*/*"):
        mirror.add_file(f"conda-forge/{path.relative_to(folder)}", path.read_bytes())


def built():
    micromamba = catalog.load().packages.micromamba["x86_64"].path

    def build(folder):
        glibc = rattler.PackageName("__glibc"), rattler.Version("2.36"), rattler.BuildString("0")
        unix = rattler.PackageName("__unix"), rattler.Version("0"), rattler.BuildString("0")
        virtual = [rattler.GenericVirtualPackage(*each) for each in (glibc, unix)]
        records = asyncio.run(rattler.solve(["conda-forge"], SPECS, virtual_packages=virtual))
        for path in (micromamba, *(f"{each.subdir}/{each.file_name}" for each in records)):
            response = requests.get(rattler.Channel("conda-forge").base_url + path, timeout=300)
            response.raise_for_status()
            write(folder / path, response.content)
        for subdir in ("linux-64", "noarch"):
            index = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": {}}
            for each in (record for record in records if record.subdir == subdir):
                kind = "packages.conda" if each.file_name.endswith(".conda") else "packages"
                index[kind][each.file_name] = record = json.loads(each.to_json())
                del record["url"], record["channel"]
            write(folder / subdir / "repodata.json", json.dumps(index))

    return cached("vm-channel", (SPECS, micromamba), build)
