"""Creating, replacing and removing nodes: who wins, and what survives."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import swath
from faults import files, litter, needs_strace
from servers import Response

OLD, NEW = [1, 2, 3, 4], [5, 6]


def put(site, key):
    if site.server:
        site.call("PUT", key, b"mine")
    else:
        os.makedirs(os.path.dirname(site / key), exist_ok=True)
        with open(site / key, "w") as file:
            file.write("mine")


def keys(site):
    if site.server:
        return site.listing()
    return sorted(
        os.path.relpath(f"{at}/{name}", site.url) for at, _, names in os.walk(site.url) for name in names
    )


def make_group(site, **keywords):
    return swath.create_group(site / "g", storage_options=site.options, **keywords)


on_disk_and_in_a_bucket = pytest.mark.parametrize("site", ["local", "s3"], indirect=True)
CREATORS = {
    "arrays": lambda path, writer, **where: swath.create(path, data=np.eye(3)[writer], chunks=1, **where),
    "empty arrays": lambda path, writer, **where: swath.create(path, shape=3, dtype="f8", **where),
    "groups": lambda path, writer, **where: swath.create_group(path, **where),
}


@pytest.mark.parametrize("create", CREATORS.values(), ids=CREATORS)
@pytest.mark.parametrize("formats", [(3, 3, 3), (2, 2, 3)], ids=["v3", "mixed"])
@pytest.mark.parametrize("site", ["local", "memory", "s3", "gcs"], indirect=True)
def test_of_those_that_create_one_node_just_one_succeeds(site, formats, create):
    def attempt(writer):
        where = {"zarr_format": formats[writer], "storage_options": site.options}
        start.wait()
        with suppress(FileExistsError):
            create(site / "a", writer, attributes={"by": writer}, **where)
            return [writer]
        return []

    start = threading.Barrier(3)
    if site.server:
        site.server.delay = 0.01
    with ThreadPoolExecutor(3) as pool:
        [winner] = sum(pool.map(attempt, range(3)), [])  # noqa: RUF017
    node = swath.open(site / "a", storage_options=site.options)
    assert (dict(node.attrs), node.zarr_format) == ({"by": winner}, formats[winner])
    if create is CREATORS["arrays"]:
        assert node[:].tolist() == np.eye(3)[winner].tolist()
    assert not [key for key in keys(site) if ".swath" in key]


def test_writers_that_need_the_same_remote_parent_all_get_it(s3):
    group, s3.server.delay = make_group(s3), 0.01
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: group.create_array(f"sub/{name}", data=OLD), "abc"))
    assert group["sub"].keys() == list("abc")


def test_a_remote_creation_that_failed_is_no_obstacle_but_one_that_may_go_on_is(s3):
    def create(**keywords):
        return swath.create(s3 / "a", chunks=1, storage_options=s3.options, **keywords)

    s3.server.fault = lambda request, respond: Response(403) if "c/3" in request.path else respond(request)
    with pytest.raises(PermissionError):
        create(data=OLD)
    assert s3.listing() == []

    s3.call("PUT", "a/.swath-unfinished", b"{}")
    s3.call("PUT", "a/c/2", b"a rival's")
    with pytest.raises(FileExistsError, match="another writer"):
        create(data=NEW)
    assert s3.listing() == ["a/.swath-unfinished", "a/c/2"]


def test_consolidated_metadata_never_lists_an_array_that_is_losing_its_chunks(s3):
    group = make_group(s3)
    group.create_array("x", data=OLD, chunks=1)
    swath.consolidate(group)
    s3.server.fault = lambda request, respond: Response(403) if "c/1" in request.path else respond(request)
    with pytest.raises(PermissionError):
        group.create_array("x", data=NEW, chunks=1, overwrite=True)
    assert swath.open(s3 / "g", storage_options=s3.options).keys() == []


REPLACERS = {
    "group": lambda path, **where: swath.create_group(path, overwrite=True, **where).create_array(
        "y", data=NEW
    ),
    "convert": lambda path, **where: (
        swath.convert(
            swath.create_group("memory://source", overwrite=True), path, overwrite=True, **where
        ).path
    ),
}


@pytest.mark.parametrize("replace", REPLACERS.values(), ids=REPLACERS)
@on_disk_and_in_a_bucket
def test_other_files_in_a_group_outlive_it(site, replace):
    others = ["g/2024/01", "g/7", "g/c", "g/notes.txt", "g/photos/a.jpg"]
    for key in others:
        put(site, key)
    make_group(site).create_array("sub/x", data=OLD, chunks=2)
    put(site, "g/sub/.DS_Store")
    replace(site / "g", storage_options=site.options)
    assert [key for key in keys(site) if not key.startswith("g/y/")] == [*others, "g/zarr.json"]
    with pytest.raises(FileExistsError, match="2024"):
        swath.create(site / "g", data=NEW, overwrite=True, storage_options=site.options)


@pytest.mark.parametrize("zarr_format", [2, 3])
@on_disk_and_in_a_bucket
def test_other_files_in_an_array_outlive_it(site, zarr_format):
    where = {"chunks": 1, "zarr_format": zarr_format, "storage_options": site.options}
    swath.create(site / "a", data=OLD, **where)
    put(site, "a/README")
    assert swath.create(site / "a", data=[0, 6], overwrite=True, **where)[:].tolist() == [0, 6]
    assert (
        keys(site)
        == {2: ["a/.zarray", "a/1", "a/README"], 3: ["a/README", "a/c/1", "a/zarr.json"]}[zarr_format]
    )


@pytest.mark.parametrize("other", ["sub/notes", "sub/9/1", "sub/x/notes", "sub/x/9", "sub/x/c/0/notes"])
@on_disk_and_in_a_bucket
def test_a_folder_with_other_files_is_never_removed(site, other):
    group = make_group(site)
    group.create_array("sub/x", data=[OLD], chunks=2)
    put(site, f"g/{other}")
    before = keys(site)
    for remove in [
        lambda: group.__delitem__("sub"),
        *(lambda it=it: it(site / "g", storage_options=site.options) for it in REPLACERS.values()),
    ]:
        with pytest.raises(FileExistsError, match=f"g/{other}: .*not part of a Zarr"):
            remove()
        assert keys(site) == before


def test_a_replaced_folder_keeps_its_mode_its_links_and_its_place(tmp_path, monkeypatch):
    swath.create(tmp_path / "a", data=OLD)
    (tmp_path / "a").chmod(0o710)
    (tmp_path / "link").symlink_to("a")
    swath.create(tmp_path / "link", data=NEW, overwrite=True)
    assert (tmp_path / "link").is_symlink()
    assert (swath.open(tmp_path / "a")[:].tolist(), (tmp_path / "a").stat().st_mode & 0o777) == (NEW, 0o710)
    monkeypatch.chdir(tmp_path / "a")
    swath.create(".", data=OLD, overwrite=True)
    assert swath.open(".")[:].tolist() == OLD
    assert not litter(tmp_path)


def convert_killed(call, count, *arguments):
    """Whether the command was killed at that one of its system calls. It starts without NumPy."""
    code = "import sys; sys.path.append(sys.argv.pop(1)); import _swath; _swath.run_command(sys.argv)"
    command = [sys.executable, "-S", "-c", code, os.path.dirname(swath.__file__), "convert", *arguments]
    strace = ["strace", "-qqo/dev/null", f"-etrace={call}", f"-einject={call}:signal=KILL:when={count}"]
    environment = os.environ | {"SWATH_THREADS": "1", "SWATH_SYNC": "0"}
    status = subprocess.run(strace + command, env=environment).returncode
    assert status in (0, -signal.SIGKILL)
    return status != 0


@needs_strace
@pytest.mark.parametrize("call", ["/^rename(at)?$", "renameat2", "/^unlink$", "unlinkat"])
@pytest.mark.parametrize("others", [{}, {"2024": b"mine"}], ids=["alone", "beside other files"])
def test_a_kill_at_any_step_leaves_the_old_or_the_new(tmp_path, call, others):
    source, target = tmp_path / "a", tmp_path / "b"
    swath.create_group(source).create_array("x", data=NEW, chunks=1)
    swath.consolidate(source)
    for count in range(1, 100):
        shutil.rmtree(target, ignore_errors=True)
        swath.create_group(target, sync=False).create_array("x", data=OLD, chunks=2)
        for name, text in others.items():
            (target / name).write_bytes(text)
        was_killed = convert_killed(call, count, source, target, "--overwrite", "--shards", "none")
        # A folder that holds other files cannot be swapped, so for a moment it has no node.
        with suppress(*[FileNotFoundError] * len(others)):
            assert swath.open(target)["x"][:].tolist() in (OLD, NEW)
        if not was_killed:
            break
        assert swath.convert(source, target, overwrite=True, shards=None, sync=False).consolidated
        assert swath.open(target / "x")[:].tolist() == NEW
        assert files(target).items() >= others.items()
        assert sorted(files(target)) == [*others, "x/c/0", "x/c/1", "x/zarr.json", "zarr.json"]
        assert not litter(tmp_path)
    assert not was_killed
