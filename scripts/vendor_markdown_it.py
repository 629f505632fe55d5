"""Copies markdown-it from npm into web/static/vendor, with the licences of the packages that its bundle holds.

Run it after changing the version in scripts/js/package.json and installing that. `--check` only compares.
"""

import json
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MODULES = ROOT / "scripts/js/node_modules"
VENDOR = ROOT / "evalwright/web/static/vendor"
# Only its command uses argparse.
_NOT_BUNDLED = {"argparse"}


def _licence(package: str) -> str:
    nested = MODULES / "markdown-it/node_modules" / package
    folder = nested if nested.exists() else MODULES / package
    version = json.loads((folder / "package.json").read_text())["version"]
    [file] = folder.glob("LICENSE*")
    return f"{package} {version}\n\n{file.read_text().strip()}"


def files() -> dict[str, str]:
    """The contents of the vendored files, by name. The licences are a script, so that every page carries them."""
    manifest = json.loads((MODULES / "markdown-it/package.json").read_text())
    packages = ["markdown-it", *sorted(manifest["dependencies"].keys() - _NOT_BUNDLED)]
    licences = "\n\n\n".join(map(_licence, packages))
    bundle = (MODULES / "markdown-it/dist/browser/markdown-it.umd.min.js").read_text()
    return {
        "markdown-it.LICENSE.js": f"/*\n{licences}\n*/\n",
        "markdown-it.min.js": re.sub(r"//# sourceMappingURL=.*", "", bundle),
    }


def main() -> None:
    for name, text in files().items():
        if "--check" not in sys.argv:
            (VENDOR / name).write_text(text)
        elif (VENDOR / name).read_text() != text:
            sys.exit(f"{name} is not what npm has. Run scripts/vendor_markdown_it.py.")


if __name__ == "__main__":
    main()
