"""Writing is atomic, and reading refuses whatever is not a whole saved model."""

import copy
import errno
import json
import os
import pickle
import stat
import tracemalloc
import zipfile

import numpy as np
import pytest
from saved_models import CASES

import jbayes as jb


@pytest.fixture(scope="module")
def post():
    return CASES["additive"].make(*CASES["additive"][:2])


@pytest.fixture
def path(post, tmp_path):
    post.save(tmp_path / "model.jbayes")
    return tmp_path / "model.jbayes"


def members(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("jbayes.json")), archive.read("numbers.bin")


def rewrite(path, document, numbers, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("jbayes.json", json.dumps(document))
        archive.writestr("numbers.bin", numbers)


def changed(document, place, value):
    node = document = copy.deepcopy(document)
    for key in place[:-1]:
        node = node[key]
    node[place[-1]] = value
    return document


def test_the_manual_is_enough_to_read_the_weights(post, path):
    document, numbers = members(path)
    mean, root = (document["fits"][0][key] for key in ("mean", "root"))
    root = np.frombuffer(numbers, "<f8", np.prod(root["shape"]), root["start"]).reshape(
        root["shape"]
    )
    np.testing.assert_allclose(root.T @ root, post.weights.covariance, atol=1e-14)
    mean = np.frombuffer(numbers, "<f8", *mean["shape"], mean["start"])
    np.testing.assert_array_equal(mean, post.weights.mean)


def test_one_model_always_gives_the_same_bytes(path, tmp_path):
    jb.load(path).save(str(tmp_path / "second"))
    assert (tmp_path / "second").read_bytes() == path.read_bytes()


def test_a_failed_save_leaves_the_old_file_and_nothing_else(post, path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"the old model")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*model\.jbayes"):
        post.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"the old model"]


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits and links")
def test_permissions_are_ordinary_and_links_are_followed(post, path, tmp_path):
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "plain").chmod(0o640)
    (tmp_path / "link").symlink_to(tmp_path / "plain")
    post.save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "plain").read_bytes() == path.read_bytes()
    assert stat.S_IMODE((tmp_path / "plain").stat().st_mode) == 0o640


def test_unusable_paths_are_named(post, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.model"):
        post.save(tmp_path / "absent" / "model")
    with pytest.raises(jb.InputError, match="is a folder"):
        post.save(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        jb.load(tmp_path / "absent")
    with pytest.raises(jb.InputError, match="name of a file, not int"):
        jb.load(3)


def test_a_file_cut_anywhere_is_called_truncated(path):
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 97), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(jb.InputError, match=r"model\.jbayes' is damaged: it is truncated"):
            jb.load(path)


def test_a_changed_byte_is_refused_or_harmless(path, rng, tmp_path):
    whole, refused = path.read_bytes(), 0
    for place in [*rng.choice(len(whole), 60), *range(len(whole) - 140, len(whole))]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        try:
            jb.load(path).save(tmp_path / "second")
        except jb.InputError:
            refused += 1
        else:
            assert (tmp_path / "second").read_bytes() == whole
    assert refused > 100


def test_foreign_files_are_refused(post, tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(post))
    (tmp_path / "table").write_text("x,y\n1,2\n")
    np.savez(tmp_path / "arrays", x=np.zeros(3))
    for file in tmp_path.iterdir():
        with pytest.raises(jb.InputError, match="is not a saved jbayes model"):
            jb.load(file)


FIT, HUGE = ("fits", 0), 10**12
PARTS = (*FIT, "basis", "parts")


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("version",), 2, "version 2 of the format.*Upgrade jbayes"),
        ((*FIT, "kind"), "future", "kind 'future'.*Upgrade jbayes"),
        ((*PARTS, 1, "kind"), "Wavelet", "kind 'Wavelet'.*Upgrade jbayes"),
        ((*FIT, "root", "shape"), [10**6, 10**6], "claims an array of shape"),
        ((*FIT, "root", "shape"), [0, HUGE], "claims an array of shape"),
        ((*FIT, "mean", "shape"), [-1], "impossible shape"),
        ((*FIT, "mean", "array"), "object", "damaged"),
        ((*FIT, "mean", "start"), HUGE, "damaged"),
        ((*PARTS, 1, "size"), HUGE, r"claims 1,000,000,000,0\d\d weights"),
        (("columns", "count"), HUGE, "damaged"),
        (("stacked",), HUGE, "damaged"),
        (("fits",), [], "has 0 fits"),
        ((*FIT, "priors", 1, "precision"), None, "lost a hyperparameter"),
        ((*FIT, "statistics"), {}, "damaged"),
    ],
)
def test_newer_and_inconsistent_files_are_refused_in_little_memory(path, place, value, message):
    document, numbers = members(path)
    rewrite(path, changed(document, place, value), numbers)
    tracemalloc.start()
    try:
        with pytest.raises(jb.InputError, match=message):
            jb.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


def test_a_compressed_file_is_not_inflated(path):
    rewrite(path, *members(path), zipfile.ZIP_DEFLATED)
    with pytest.raises(jb.InputError, match="is compressed"):
        jb.load(path)
