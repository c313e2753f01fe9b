"""Reads one target with python-tuf: tuf_client.py URL ROOT TARGET"""

import sys
import tempfile
from pathlib import Path

from tuf.ngclient import Updater

url, root, target = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    updater = Updater(folder, f"{url}/metadata/", folder, f"{url}/targets/", bootstrap=Path(root).read_bytes())
    print(Path(updater.download_target(updater.get_targetinfo(target))).read_text())
