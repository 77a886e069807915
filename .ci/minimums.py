"""Prints constraints for pip that pin every `>=` in pyproject.toml to the version it names."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in requirements:
        if least := re.match(r"([\w.-]+).*>=\s*([\w.]+)", requirement):
            print(f"{least[1]}=={least[2]}")
