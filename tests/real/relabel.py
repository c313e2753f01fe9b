"""Gives the one wheel in a folder another version and another pin of torch, and prints its new path."""

import base64
import hashlib
import re
import sys
import zipfile
from pathlib import Path

folder, version, pin, destination = sys.argv[1:]
(source,) = Path(folder).glob("*.whl")
name, old, tags = source.name.split("-", 2)
path = Path(destination, f"{name}-{version}-{tags}")
path.parent.mkdir(parents=True, exist_ok=True)
info = f"{name}-{version}.dist-info"
rows = []
with zipfile.ZipFile(source) as wheel, zipfile.ZipFile(path, "w") as copy:
    for member in wheel.infolist():
        data = wheel.read(member)
        place = member.filename.replace(f"{name}-{old}.d", f"{name}-{version}.d")
        if member.is_dir() or place == f"{info}/RECORD":
            continue
        if place == f"{info}/METADATA":
            data = re.sub(rb"(?m)^Version: .*", f"Version: {version}".encode(), data, count=1)
            data = re.sub(rb"(?m)^Requires-Dist: torch\b.*", f"Requires-Dist: {pin}".encode(), data)
            Path(f"{path}.metadata").write_bytes(data)
        entry = zipfile.ZipInfo(place)
        entry.external_attr = member.external_attr
        copy.writestr(entry, data)
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        rows.append(f"{place},sha256={digest},{len(data)}\n")
    copy.writestr(f"{info}/RECORD", "".join(rows) + f"{info}/RECORD,,\n")
source.unlink()
print(path)
