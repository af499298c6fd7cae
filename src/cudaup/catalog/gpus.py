"""GPUs by name, PCI id or compute capability."""

import difflib
import re
from functools import cache

from packaging.version import Version

from cudaup.catalog.files import Table
from cudaup.catalog.rows import Architecture, Span, version
from cudaup.errors import BadInput
from cudaup.model.machine import Gpu

# Brand, form, memory and edition: none of them changes what a GPU can run.
_NOISE = re.compile(
    r"nvidia|corporation|geforce|tesla|quadro|generation|blackwell|lovelace|laptop|mobile|embedded"
    r"|max.?q|sxm\d?|pci.?e|hbm\de?|gddr\dx?|(workstation|server|founders)|edition|\bmig\b.*"
    r"|\((uuid|rev|r\)|tm\)).*?\)?$|^gpu \d+:|\b(\d+ ?gb?|\d{1,2}[qca]|gpu|with|design|hgx|dgxs?"
    r"|fhhl|cnx|lhr|oem|sff|ac|v2|rev a|lite hash rate)\b"
)
_SERIES = re.compile(r"^(rtx|gtx|gt)(?=.*\d)")
_PCI_ID = re.compile(r"(?:(?:0x)?10de[: ](?:0x)?|0x|\bdevice )([0-9a-f]{4})\b")
_CAPABILITY = re.compile(r"(?:(?:sm|compute|cc)[_ -]?(\d\d?)\.?(\d)[af]?|(\d\d?)\.(\d))", re.ASCII)


class Gpus:
    def __init__(self, table: Table) -> None:
        self._table = table
        self.models = {
            Gpu(name.strip(), version(capability)): ids.split()
            for capability, text in table["models"].items()
            for name, ids in (entry.split(":") for entry in text.split(","))
        }
        """Every model, with its device ids."""

    def find(self, text: str) -> Gpu:
        typed = text.strip().lower()[:200]
        if found := _PCI_ID.search(typed):
            return self.by_id(found[1])
        if found := _CAPABILITY.fullmatch(typed):
            return self._by_capability(text, version(".".join(filter(None, found.groups()))))
        if found := re.search(r"\[(.+?)\]", typed):  # As lspci writes it.
            typed = found[1]
        typed = re.sub(r"^\d\d? ?[x\u00d7] ?(?=\w)", "", typed)  # The 8x of 8xH100.
        for nickname, model in self._table["nicknames"].items():
            typed = model.lower() if _key(nickname) == _key(typed) else typed
        return self._by_name(text, typed)

    def by_id(self, pci_id: str) -> Gpu:
        pci_id = pci_id.lower().removeprefix("0x").zfill(4)
        if pci_id > self._table["last_id"]:
            return Gpu(f"GPU 10de:{pci_id}", version(self._table["assumed"]), pci_id, known=False)
        for model, ids in self.models.items():
            if pci_id in ids:
                return Gpu(model.name, model.capability, pci_id)
        starts = self._table["ids"]
        capability = starts[max((start for start in starts if start <= pci_id), default="0000")]
        return Gpu(f"GPU 10de:{pci_id}", version(capability), pci_id)

    def architecture(self, gpu: Gpu) -> Architecture:
        rows = self._table["architecture"]
        start = max((c for c in rows if version(c) <= gpu.capability), key=version, default="2.0")
        row = rows[start] | self._table["exception"].get(gpu.name, {})
        cuda = version(row["cuda"]) if "cuda" in row else None
        name = row["name"] if gpu.known else "unknown"
        return Architecture(
            name, Span.parse(row["drivers"]), row.get("module"), cuda, row.get("cpu")
        )

    def _with_id(self, model: Gpu) -> str:
        ids = self.models[model]
        return f"{model.name} (10de:{ids[0]})" if ids else model.name

    def _by_capability(self, text: str, capability: Version) -> Gpu:
        known = sorted({version(c) for c in self._table["ids"].values()})
        if capability not in known and capability < known[-1]:
            listed = ", ".join(map(str, known))
            raise BadInput(f"{text!r} is not the compute capability of a GPU that fits: {listed}.")
        name = f"sm_{capability.major}{capability.minor} GPU"
        return Gpu(name, capability, known=capability in known)

    def _by_name(self, text: str, typed: str) -> Gpu:
        keys = {model: _key(model.name) for model in self.models}
        key = _key(typed)
        # "RTX 6000" has been the name of a Quadro and of an Ada card.
        meant = {key} if "quadro" in typed else {key, f"{key}ada"}
        matches = [model for model in keys if keys[model] in meant] or [
            model for model in keys if _SERIES.sub("", keys[model]) in meant
        ]
        if len({model.capability for model in matches}) == 1:
            return matches[0]
        if matches:
            listed = " or ".join(map(self._with_id, matches))
            raise BadInput(f"{text!r} could be {listed}. Give the full name or the PCI id.")
        names = {keys[model]: model.name for model in keys}
        nearest = [names[near] for near in difflib.get_close_matches(key, names, 4, cutoff=0)]
        raise BadInput(
            f"Unknown GPU {text[:80]!r}. The nearest names are {', '.join(nearest)}. "
            "A PCI id such as 10de:1eb8 or a compute capability such as sm_86 works too."
        )


@cache
def _key(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _NOISE.sub(" ", name.lower().replace("_", " ")))
