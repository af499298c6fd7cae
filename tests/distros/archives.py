"""Stand-ins for NVIDIA's archives and runfiles, holding the files of the lab's packages."""

import base64
import hashlib
import re
from functools import partial

import driving
from lab.repos import libraries, nvidia, toolkits
from lab.repos.package import tarball

# NVIDIA's archives have one folder at their top, and name their builder.
_tar = partial(tarball, top="top/", owner=2001)
REPO = nvidia.REPOS["rhel9"]
# As the real ones do, it installs a driver unless told what to install, and leaves a log in /tmp.
RUNFILE = """#!/bin/sh
if [ "$1" = --tar ]; then touch "$3"; exit; fi
for word; do case $word in
    {option}=*) home=${{word#*=}} ;;
    --silent | --toolkit | --override | --tmpdir=*) ;;
    *) echo "Unknown option: $word"; exit 1 ;;
esac; done
case "$*" in *--toolkit\\ *) ;; *) echo 'Installing the driver'; exit 1 ;; esac
{needs}
sed '1,/^exit$/d' "$0" | base64 -d | tar -xzC "$home" --strip-components=1
ln -s lib "$home/lib64"
[ "$(id -u)" != 0 ] || ln -sfn "$home" /usr/local/cuda
exit
"""
NEEDS = {
    "--installpath": "python3 -c 'import ctypes; ctypes.CDLL(\"libxml2.so.2\")' || exit\n"
    "echo done >/tmp/cuda-installer.log || exit",
    "--toolkitpath": "perl -e 'exit !grep -e \"$_/InstallUtils.pm\", @INC' || exit",
}


class Archives:
    """Serves files from the mirror, and writes their hashes into the catalog in `folder`."""

    def __init__(self, mirror, folder):
        self.mirror, self.folder, self.rows = mirror, folder, ""

    def cuda(self, release):
        """One archive for the compiler and one for the rest, which are unpacked together."""
        files = toolkit_files(release)
        parts = {
            "cuda_nvcc": {path: data for path, data in files.items() if "bin/" in path},
            "cuda_cudart": {path: data for path, data in files.items() if "bin/" not in path},
        }
        served = {
            f"cuda/redist/{name}/{name}-{release}-archive.tar.xz": _tar(part, "xz")
            for name, part in parts.items()
        }
        self._offer(f'cuda."{release.rsplit(".", 1)[0]}".x86_64', served)

    def runfile(self, release, minor, option):
        """The files of one release, under the name of another where the lab has none so old."""
        text = RUNFILE.format(option=option, needs=NEEDS[option]).encode()
        payload = base64.encodebytes(_tar(toolkit_files(release), "gz"))
        self._offer(f'cuda."{minor}".x86_64', {f"cuda/cuda_{minor}_linux.run": text + payload})

    def cudnn(self, version, cuda, name=None):
        row, major = name or (version, cuda.split(".")[0])
        path = f"cudnn/redist/cudnn-{row}_cuda{major}-archive.tar.xz"
        self._offer(
            f'cudnn."{row}".x86_64."{major}"', {path: _tar(cudnn_files(version, cuda), "xz")}
        )

    def _offer(self, key, files):
        lines = [f"{hashlib.sha256(data).hexdigest()} 1 {path}" for path, data in files.items()]
        for path, data in files.items():
            self.mirror.add_file(path, data)
        self.rows += f'{key} = """\n' + "\n".join(lines) + '"""\n'
        driving.trusting(self.mirror, self.folder, archives=self.rows)


def cudnn_files(version, cuda):
    return {
        re.sub("^/usr/(lib)64|^/usr/", r"\1", path): data
        for package in libraries.cudnn(REPO, version, cuda)
        for path, data in package.files.items()
    }


def toolkit_files(release):
    home = r"/usr/local/cuda-[0-9.]+/(targets/[^/]+/)?"
    return {
        re.sub(home, "", path): data
        for package in toolkits.packages(REPO, release)
        for path, data in package.files.items()
        if re.match(f"{home}(bin|lib|include|nvvm)/", path) and "nsight" not in package.name
    }
