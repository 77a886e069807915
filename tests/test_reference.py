"""The manual lists every public call with its true signature, and its links lead somewhere."""

import inspect
import re
from pathlib import Path

import jbayes as jb

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
MODULES = jb, jb.basis, jb.prior, jb.likelihood, jb.conjugate, jb.hierarchical, jb.gwas, jb.sklearn
# What the page calls an instance of each class that only a call can make.
RESULTS = {
    "post": jb.Posterior,
    "result": jb.Distribution,
    "statistics": jb.Statistics,
    "estimate": jb.MaximumLikelihood,
    "fit": jb.hierarchical.Fit,
    "draws": jb.hierarchical.Draws,
    "genotypes": jb.gwas.Genotypes,
    "selection": jb.gwas.Selection,
    "association": jb.gwas.Association,
}
INSTANCES = RESULTS | {"grid": jb.Grid, "model": jb.hierarchical.Normal}
# Classes that are subclassed, or found inside a result, and so are listed without arguments.
UNCALLED = {"Basis", "Prior", "Likelihood", "Functions", "Mode", "Sampling", "Variants"}


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare)).replace("<class 'float'>", "float").replace("'", '"')


def public_names():
    for module in MODULES:
        for name in filter(lambda name: callable(getattr(module, name)), dir(module)):
            if name in [*module.__all__, "sample"]:
                value = getattr(module, name)
                is_error = isinstance(value, type) and issubclass(value, Exception)
                bare = is_error or name in UNCALLED or value in RESULTS.values()
                prefix = module.__name__.replace("jbayes", "jb")
                yield f"{prefix}.{name}{'' if bare else arguments(value)}"


def public_members():
    for instance, kind in INSTANCES.items():
        for name in filter(lambda name: not name.startswith("_"), dir(kind)):
            member = getattr(kind, name)
            owner = kind.__name__ if inspect.ismethod(member) else instance
            if callable(member):
                yield f"{owner}.{name}{arguments(member)}"
            elif isinstance(member, property):
                yield f"{owner}.{name}"


def test_the_api_page_has_every_public_name_with_its_signature():
    listed = set(re.findall(r"`([^`]+)`", (ROOT / "docs" / "api.md").read_text("utf-8")))
    names = set(public_names())
    assert {*names, *public_members()} - listed == set()
    assert {entry for entry in listed if re.match(r"jb\.[\w.]+\(", entry)} <= names


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_every_page_is_in_the_contents():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)
    contents = (ROOT / "README.md").read_text("utf-8")
    assert [p.name for p in ROOT.glob("docs/*.md") if f"(docs/{p.name})" not in contents] == []
