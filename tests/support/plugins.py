"""Packages with plugins, in a folder that is put on the path, with the metadata that an installer writes."""

import json
import os
import shutil
import tomllib

from support.paths import REPO

EXAMPLE = REPO / "examples/plugin"


class Site:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.env = os.environ | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}

    def install(self, package, source, *, version="1.0.0", graders=None, agents=None, editable=False):
        """Install a package of one module, in place of any other version. `graders` maps types to class names."""
        self.uninstall(package)
        module = package.replace("-", "_")
        (self.folder / f"{module}.py").write_text(source)
        info = self.folder / f"{module}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n")
        lines = []
        for group, names in {"evalwright.graders": graders, "evalwright.agents": agents}.items():
            lines += [f"[{group}]", *(f"{name} = {module}:{target}" for name, target in (names or {}).items())]
        (info / "entry_points.txt").write_text("\n".join(lines))
        if editable:
            origin = {"url": self.folder.as_uri(), "dir_info": {"editable": True}}
            (info / "direct_url.json").write_text(json.dumps(origin))

    def install_example(self, version="1.0.0", edit=("", ""), **options):
        project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
        groups = {
            group.removeprefix("evalwright."): {name: target.partition(":")[2] for name, target in names.items()}
            for group, names in project["entry-points"].items()
        }
        source = (EXAMPLE / "evalwright_example_plugin.py").read_text().replace(*edit)
        self.install(project["name"], source, version=version, **groups, **options)

    def uninstall(self, package="evalwright-example-plugin"):
        module = package.replace("-", "_")
        (self.folder / f"{module}.py").unlink(missing_ok=True)
        for info in self.folder.glob(f"{module}-*.dist-info"):
            shutil.rmtree(info)
