"""`make package-check`: build the package, install it both ways, and use it from elsewhere.

The install from git takes the last commit, and the build takes the working tree.
"""

import subprocess
import sys
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
JOB = Path(__file__).with_name("job.py").read_text("utf-8")


def run(*command, cwd=ROOT):
    # -I keeps PYTHONPATH and the current folder from standing in for what is installed.
    subprocess.run([command[0], "-I", *command[1:]], cwd=cwd, check=True)


def check_contents(wheel, sdist):
    listing = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True)
    tracked = set(listing.splitlines())
    package = {name for name in tracked if name.startswith("jbayes/")}
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == package, f"The wheel differs from git in {shipped ^ package}"
    assert "jbayes/py.typed" in shipped
    with tarfile.open(sdist) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()} - {"PKG-INFO"}
    assert package <= shipped <= tracked, (
        f"The sdist has or lacks {shipped - tracked or package - shipped}"
    )


def main(scratch):
    run(sys.executable, "-m", "build", "--outdir", scratch / "dist")
    (wheel,), (sdist,) = (list((scratch / "dist").glob(kind)) for kind in ("*.whl", "*.tar.gz"))
    check_contents(wheel, sdist)
    venv.create(scratch / "venv", with_pip=True)
    python = scratch / "venv" / "bin" / "python"
    for source in (wheel, f"git+{ROOT.as_uri()}"):
        run(python, "-m", "pip", "install", "--quiet", source)
        with tempfile.TemporaryDirectory() as empty:
            run(python, "-c", JOB, cwd=empty)
        run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "jbayes")
        print(f"Passed: {source}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
