"""Extended XYZ. ASE parses each frame; cutting the file into frames is done here.

ASE alone stops without a word at a blank line, and is quadratic on compressed files.
"""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ase import Atoms
from ase.io.extxyz import read_xyz
from ase.io.formats import open_with_compression

from lab.data.metadata import CHARGE_KEYS, SPIN_KEYS, TEXT_KEYS
from models.errors import InputError

# ASE would read sid=007 as 7, slab_id=111_2 as 1112 and adsorbate=F as false.
TEXT_VALUE = re.compile(
    rf"""(?:^|\s)({"|".join(TEXT_KEYS)})\s*=\s*(?:"([^"\\]*)"|([^\s"'\\]+)(?!\S))"""
)
KEY = re.compile(r"""(?:^|\s)[\w"'][^\s=(]*\s*=""")
QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
# "0 1", as programs want it after the count, or "charge -1, multiplicity: 2".
STATE = {
    "charge": re.compile(r"^\s*([+-]?\d)\s+[1-9]\s*$|\bcharge:?\s+([+-]?\d+)(?![.\d])", re.I),
    "spin": re.compile(r"^\s*[+-]?\d\s+([1-9])\s*$|\bmult(?:iplicity)?:?\s+(\d+)\b", re.I),
}


def read(path: Path) -> Iterator[Atoms]:
    binary = open_with_compression(str(path), "rb")
    with io.TextIOWrapper(binary, encoding="utf-8-sig") as text:
        lines = enumerate(text, start=1)
        for number, line in lines:
            if not line.strip():
                continue
            if not line.strip().isdecimal():
                raise InputError(
                    f"line {number} should give a number of atoms, not {line.strip()[:40]!r}"
                )
            block = [row for _, row in islice(lines, min(int(line), 10**9) + 1)]
            if len(block) <= int(line) or _ends_early(block[1:]):
                raise InputError(
                    f"the file is cut off at line {number + len(block)}. Copy it again, or remove"
                    " that frame"
                )
            comment = block[0]
            block[0] = comment if KEY.search(comment) else "\n"
            try:
                atoms = next(read_xyz(io.StringIO(line + "".join(block)), 0))
            except (ValueError, KeyError, OSError) as error:
                raise InputError(
                    f"lines {number} to {number + len(block)} are not extended XYZ: {error!r}"
                ) from error
            # ASE makes a flag of each bare word, and a `charge` that is true would count as +1.
            for key in (*CHARGE_KEYS, *SPIN_KEYS, "energy"):
                if atoms.info.get(key) is True:
                    del atoms.info[key]
            atoms.info = {
                **_stated_in_prose(QUOTED.sub("", comment)),
                **atoms.info,
                **_text_values(comment),
            }
            yield atoms


def _ends_early(rows: list[str]) -> bool:
    """Whether the last row lacks its line end, and columns or digits that all others have."""
    if len(rows) < 2 or rows[-1].endswith("\n"):
        return False
    *others, last = (row.split() for row in rows)
    if len(last) < len(others[0]):
        return True
    decimals = {len(row[-1].partition(".")[2]) for row in others}
    return len(decimals) == 1 and len(last[-1].partition(".")[2]) < min(decimals)


def _stated_in_prose(comment: str) -> dict[str, int]:
    found = {key: pattern.search(comment) for key, pattern in STATE.items()}
    return {key: int(match[1] or match[2]) for key, match in found.items() if match}


def _text_values(comment: str) -> dict[str, str]:
    quoted = [match.span() for match in QUOTED.finditer(comment)]
    return {
        match[1]: match[2] or match[3] or ""
        for match in TEXT_VALUE.finditer(comment)
        if not any(start < match.start(1) < end for start, end in quoted)
    }
