"""Puts a release of markdown-it in the chat page: `python scripts/vendor_markdown.py [VERSION]`. Needs npm.

The browser build is copied byte for byte, beside the licences of all that is bundled in it.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path(__file__).parents[1] / "src/benthic/host/chat_page"
BUILD = "dist/browser/markdown-it.esm.min.mjs"
NOT_BUNDLED = {"argparse"}  # only its command uses this


def main(version: str = "latest") -> None:
    with tempfile.TemporaryDirectory() as folder:
        install = ["npm", "install", "--ignore-scripts", "--prefix", folder, f"markdown-it@{version}"]
        subprocess.run(install, check=True)
        modules = Path(folder, "node_modules")
        package = json.loads((modules / "markdown-it/package.json").read_bytes())
        code = (modules / "markdown-it" / BUILD).read_bytes()
        parts = [
            f"markdown-it.js is {BUILD} of markdown-it {package['version']}, unmodified.\n"
            f"SHA-256: {hashlib.sha256(code).hexdigest()}\n"
            "To update it, run scripts/vendor_markdown.py, and then tests/mda/test_page.py."
        ]
        for name in ("markdown-it", *sorted(package["dependencies"].keys() - NOT_BUNDLED)):
            [licence] = (modules / name).glob("LICENSE*")
            parts.append(f"== {name} ==\n\n{licence.read_text(encoding='utf-8').strip()}")
    (PAGE / "markdown-it.js").write_bytes(code)
    (PAGE / "markdown-it.LICENSE.txt").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
