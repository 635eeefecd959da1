"""mace-torch's published foundation models, by name."""

import logging
import shutil
import urllib.request
from pathlib import Path

from lab.files import atomic
from lab.objects import cache_home
from models.errors import InputError

log = logging.getLogger(__name__)

_RELEASES = "https://github.com/ACEsuit/mace-mp/releases/download"
_OFF = "https://raw.githubusercontent.com/ACEsuit/mace-off/main/mace_off23"
FOUNDATION_MODELS = {
    "mace-mp-0-small": f"{_RELEASES}/mace_mp_0/2023-12-10-mace-128-L0_energy_epoch-249.model",
    "mace-mp-0": f"{_RELEASES}/mace_mp_0/2023-12-03-mace-128-L1_epoch-199.model",
    "mace-mp-0-large": f"{_RELEASES}/mace_mp_0/MACE_MPtrj_2022.9.model",
    "mace-mp-0b3": f"{_RELEASES}/mace_mp_0b3/mace-mp-0b3-medium.model",
    "mace-mpa-0": f"{_RELEASES}/mace_mpa_0/mace-mpa-0-medium.model",
    "mace-omat-0-small": f"{_RELEASES}/mace_omat_0/mace-omat-0-small.model",
    "mace-omat-0": f"{_RELEASES}/mace_omat_0/mace-omat-0-medium.model",
    "mace-off23-small": f"{_OFF}/MACE-OFF23_small.model",
    "mace-off23": f"{_OFF}/MACE-OFF23_medium.model",
    "mace-off23-large": f"{_OFF}/MACE-OFF23_large.model",
}


def downloaded(name: str) -> Path:
    """The model's file, downloaded once into mace-torch's cache under the name that it uses."""
    url = FOUNDATION_MODELS[name]
    file = url.rpartition("/")[2]
    if not url.startswith(_OFF):
        file = "".join(letter for letter in file if letter.isalnum() or letter == "_")
    path = cache_home() / "mace" / file
    if not path.exists():
        log.info("Downloading %s from %s. Its authors' licence applies.", name, url)
        try:
            with atomic(path) as partial, urllib.request.urlopen(url, timeout=60) as reply:
                with partial.open("wb") as target:
                    shutil.copyfileobj(reply, target)
                if partial.stat().st_size < int(reply.headers.get("Content-Length", 0)):
                    raise OSError("the connection closed early")
        except OSError as error:
            raise InputError(
                f"Could not download {name} ({error}). Fetch {url} yourself, and give its path."
            ) from error
    return path
