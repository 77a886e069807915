"""Draw the manual's pictures again, by running the snippets that they stand under."""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent
PAGES = DOCS.parent / "README.md", DOCS / "tutorial.md"
# A snippet, and the picture that directly follows it, if any.
SNIPPET = re.compile(r"^```python\n(.*?)^```\s*(?:!\[[^\]]*\]\((.*?)\))?", re.DOTALL | re.MULTILINE)

with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    for page in PAGES:
        names: dict[str, object] = {}
        for snippet, picture in SNIPPET.findall(page.read_text("utf-8")):
            exec(snippet, names)
            if picture:
                plt.savefig(page.parent / picture, dpi=80)
