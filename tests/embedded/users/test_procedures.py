"""Each branch of the InFeMo paper's procedures for adding (4.1.3) and deleting (4.1.2), and transfers.

Those of access (4.1.1) are the tables of test_rights.py.
"""

import math
import os
import time

import pytest
from community import approve_all, entries, logged_refusal
from samples import dataset
from servers import wait_until

from warifu.client import InputError, NotPermittedError, WarifuError, transfers
from warifu.coordinator.stores import retention
from warifu.coordinator.stores.items import ItemStore
from warifu.schemas.catalogue import PART_BYTES

pytestmark = pytest.mark.slow

IRIS = dataset("iris")


@pytest.fixture
def bob(community):
    return community.user(name="bob")


def paths(user):
    """Return the path of each item that a user can see."""
    return [item.path for item in user.data.list()]


def stored_files(community):
    """Return the folder of each file that the coordinator keeps."""
    return list((community.directory / "coordinator" / "repository").glob("*"))


def held_chunks(community, worker):
    """Return the sealed chunks of all the tables that a worker holds."""
    return community.services[worker]._store._database.column("SELECT sealed FROM chunks")


def answer(user, entry, yes):
    if yes:
        user.inbox.approve(entry.id)
    else:
        user.inbox.reject(entry.id)


@pytest.mark.parametrize("others", ["none", "agree", "decline", "standing approval"])
@pytest.mark.parametrize("duplicate", ["none", "declined", "approved", "standing approval"])
def test_adding(community, ann, bob, others, duplicate):
    space = "ann" if others == "none" else "lab"
    ann.spaces.create("lab", "shared", ["bob"])
    if duplicate != "none":
        ann.data.add(community.file(b"old"), f"{space}/x")
        approve_all(bob, kind="addition")
    if others == "standing approval":
        bob.inbox.always("accept-additions", "lab")
    if duplicate == "standing approval":
        ann.inbox.always("replace-duplicates")
    before = None if duplicate == "none" else b"old"
    questions = []

    def content():
        return community.read(ann, f"{space}/x") if paths(ann) else None

    def decide(question):
        questions.append((question, content()))
        return duplicate == "approved"

    if duplicate == "declined":
        with pytest.raises(InputError, match="exists, with other content"):
            ann.data.add(community.file(b"new"), f"{space}/x", replace=decide)
        assert content() == b"old"
        assert entries(bob, "addition") == []
        return
    added = ann.data.add(community.file(b"new"), f"{space}/x", replace=decide)
    if duplicate == "approved":
        assert questions == [(f"{space}/x exists, with other content. Replace it?", b"old")]
    else:
        assert questions == []
    assert added.waiting == (("bob",) if others in ("agree", "decline") else ())
    if added.waiting:
        assert content() == before
        (entry,) = entries(bob, "addition")
        answer(bob, entry, yes=others == "agree")
        assert ("declined" in entries(ann, "notice")[-1].text) == (others == "decline")
    assert content() == (before if others == "decline" else b"new")


@pytest.mark.parametrize("others", ["none", "keep a copy", "want none", "standing approval"])
@pytest.mark.parametrize("duplicate", ["none", "declined", "approved", "standing approval"])
def test_deleting(community, ann, bob, others, duplicate):
    file = community.file(b"content")
    ann.data.add(file, "ann/x")
    bob.data.add(file, "bob/x")
    if duplicate != "none":
        assert ann.data.add(file, "ann/twin").duplicates == ("ann/x",)
    if duplicate == "standing approval":
        ann.inbox.always("delete-duplicates")
    if others != "none":
        ann.data.share("ann/x", "bob")
    if others == "standing approval":
        bob.inbox.always("keep-copies")
    questions = []

    def decide(question):
        questions.append(question)
        return duplicate == "approved"

    done = ann.data.delete("ann/x", duplicates=decide)
    assert len(questions) == (1 if duplicate in ("declined", "approved") else 0)
    assert paths(ann) == list(done.duplicates) == (["ann/twin"] if duplicate == "declined" else [])
    assert done.told == (() if others == "none" else ("bob",))
    assert any("ann deleted ann/x" in entry.text for entry in bob.inbox.list()) == (others != "none")
    for entry in entries(bob, "copy"):
        answer(bob, entry, yes=others == "keep a copy")
    copied = others in ("keep a copy", "standing approval")
    assert paths(bob) == (["bob/2-x", "bob/x"] if copied else ["bob/x"])
    assert all(community.read(bob, path) == b"content" for path in paths(bob))
    assert len(stored_files(community)) == len(paths(ann) + paths(bob))


def test_duplicate_check_says_nothing_of_a_strangers_items(community, ann, bob):
    file = community.file(IRIS)
    bob.data.add(file, "bob/file", readable=True)
    bob.data.add(file, "bob/table", secret=True)
    bob.data.share("bob/table", "ann")
    assert ann.data.add(file, "ann/file", readable=True).duplicates == ()
    assert ann.data.add(file, "ann/table", secret=True).duplicates == ("ann/file",)
    bob.data.share("bob/file", "ann")
    assert ann.data.delete("ann/file", duplicates=True).deleted == ("ann/file", "ann/table")
    assert paths(bob) == ["bob/file", "bob/table"]


def test_outsider_cannot_tell_whether_an_item_exists(community, ann, bob):
    def refusal():
        with pytest.raises(NotPermittedError) as caught:
            community.read(bob, "ann/x")
        return str(caught.value)

    before = refusal()
    ann.data.add(community.file(b"x"), "ann/x")
    assert refusal() == before
    assert logged_refusal(ann, "no item").actor == "bob"


def test_standing_approval_does_not_let_others_replace_ones_item(community, ann, bob):
    ann.spaces.create("lab", "shared", ["bob"])
    for user in (ann, bob):
        user.inbox.always("accept-additions")
        user.inbox.always("replace-duplicates")
    ann.data.add(community.file(b"ann's"), "lab/x")
    with pytest.raises(InputError, match="from ann"):
        bob.data.add(community.file(b"bob's"), "lab/x")
    assert bob.data.add(community.file(b"bob's"), "lab/x", replace=True).waiting == ("ann",)
    assert community.read(bob, "lab/x") == b"ann's"


def test_proposal_replaces_nothing_that_its_approvers_did_not_see(community, ann, bob):
    ann.spaces.create("lab", "shared", ["bob"])
    ann.data.add(community.file(b"first"), "lab/x")
    ann.data.add(community.file(b"second"), "lab/x")
    approve_all(bob, kind="addition")
    assert community.read(bob, "lab/x") == b"first"
    assert "was not added" in entries(ann, "notice")[-1].text
    assert len(stored_files(community)) == 1


def test_member_who_leaves_is_waited_for_no_longer(community, ann, bob):
    ann.spaces.create("lab", "shared", ["bob"])
    ann.data.add(community.file(b"x"), "lab/x")
    community.admin.users.remove("bob")
    assert paths(ann) == ["lab/x"]


def test_offer_of_a_copy_lapses_or_can_be_withheld(community, ann, bob, monkeypatch):
    for name in "xy":
        ann.data.add(community.file(name.encode()), f"ann/{name}")
        ann.data.publish(f"ann/{name}")
    ann.data.delete("ann/x", copies=False)
    ann.data.delete("ann/y")
    assert [entry.subject for entry in entries(bob, "copy")] == ["ann/y"]
    assert len(stored_files(community)) == 1
    monkeypatch.setattr(retention, "COPY_DAYS", 0)
    community.sweep()
    assert entries(bob, "copy") == stored_files(community) == []


@pytest.mark.parametrize("size", [0, 1, PART_BYTES, 4 * PART_BYTES + 1])
def test_file_comes_back_identical_and_rests_encrypted(community, ann, size):
    content = os.urandom(size)
    progress = []
    ann.data.add(community.file(content), "ann/Größe 1.bin", on_transfer=lambda *news: progress.append(news))
    assert community.read(ann, "warifu://ann/Gro\u0308ße 1.bin") == content
    assert [done for done, _ in progress] == list(range(1, math.ceil(size / PART_BYTES) + 1))
    if size >= 32:  # fewer bytes could be there by chance
        assert content[:32] not in community.disk("coordinator")


def test_secret_table_comes_back_as_the_very_file(community, ann):
    table = IRIS.sample(40_000, replace=True, random_state=0).assign(note=[f"{n:0>99}" for n in range(40_000)])
    file = community.file(table)
    ann.data.add(file, "ann/t", secret=True)
    assert file.stat().st_size > 2 * PART_BYTES
    assert community.read(ann, "ann/t") == file.read_bytes()


def test_damaged_file_is_not_saved(community, ann, tmp_path):
    ann.data.add(community.file(os.urandom(2 * PART_BYTES)), "ann/x")
    (folder,) = stored_files(community)
    (folder / "1").write_bytes((folder / "0").read_bytes())
    (tmp_path / "out").write_text("earlier")
    with pytest.raises(WarifuError, match="damaged"):
        ann.data.get("ann/x", tmp_path / "out")
    community.database.query("UPDATE items SET size = 1")
    with pytest.raises(WarifuError, match="checksum"):
        ann.data.get("ann/x", tmp_path / "out")
    assert (tmp_path / "out").read_text() == "earlier"


@pytest.mark.parametrize("secret", [False, True])
@pytest.mark.parametrize("how", ["interrupted", "killed"])
def test_unfinished_upload_leaves_no_half_item(community, ann, monkeypatch, secret, how):
    ann.data.add(community.file(b"earlier"), "ann/x")

    def interrupt(done, total):
        raise KeyboardInterrupt

    if how == "killed":
        monkeypatch.setattr(transfers, "_TIDYING_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        ann.data.add(
            community.file(IRIS), "ann/x", secret=secret, readable=not secret, replace=True, on_transfer=interrupt
        )
    assert community.read(ann, "ann/x") == b"earlier"
    if how == "killed":
        if secret:
            assert held_chunks(community, "worker-1")
        else:
            assert len(stored_files(community)) == 2
        monkeypatch.setattr(retention, "UPLOAD_SECONDS", 0)
        community.sweep()
    wait_until(lambda: len(stored_files(community)) == 1 and not held_chunks(community, "worker-1"))


def test_file_that_changes_on_the_way_is_not_added(community, ann):
    file = community.file(bytes(5 * PART_BYTES))
    with pytest.raises(InputError, match="changed while"):
        ann.data.add(file, "ann/x", on_transfer=lambda *_: file.write_bytes(b"1" * 5 * PART_BYTES))
    assert paths(ann) == []


def test_deleted_table_leaves_every_worker_also_one_that_was_away(community, ann, bob):
    table = community.table(ann, IRIS, bob)
    waiting = bob.train(table, "target")
    shares = {worker: held_chunks(community, worker) for worker in ("worker-1", "worker-2")}
    community.stop("worker-2")
    community.shorten_patience(1)
    assert ann.data.delete(table).waiting == ("worker-2",)
    assert "ann deleted" in entries(bob, "notice")[-1].text
    assert not entries(bob, "copy") + entries(ann, "consent")
    with pytest.raises(NotPermittedError, match="deleted"):
        waiting.result()

    def gone(worker):
        return not any(share[:40] in community.disk(worker) for share in shares[worker])

    assert gone("worker-1")
    assert not gone("worker-2")
    community.stop("coordinator")
    for name in ("coordinator", "worker-2"):
        community.start(name)
    wait_until(lambda: gone("worker-2"))


def test_suggestions_follow_use(community, ann, bob):
    for name in "abcd":
        ann.data.add(community.file(name.encode()), f"ann/{name}")
        ann.data.share(f"ann/{name}", "bob")
    assert [item.path for item in bob.data.suggest(2)] == ["ann/d", "ann/c"]
    for name in "abab" + "cc" + "a":
        community.read(bob, f"ann/{name}")
    assert [item.path for item in bob.data.suggest()] == ["ann/b", "ann/a", "ann/c", "ann/d"]
    ann.data.unshare("ann/b", "bob")
    community.database.query("UPDATE accesses SET at = ? WHERE path = 'ann/a'", time.time() - 10**8)
    assert [item.path for item in bob.data.suggest()] == ["ann/c", "ann/a", "ann/d"]


def test_file_that_a_secret_table_replaces_is_offered_to_nobody(community, ann, bob):
    file = community.file(IRIS)
    ann.data.add(file, "ann/x", readable=True)
    ann.data.share("ann/x", "bob")
    ann.data.add(file, "ann/x", secret=True, replace=True)
    assert entries(bob, "copy") == stored_files(community) == paths(bob) == []


def test_standing_approval_deletes_only_duplicates_of_its_kind_and_space(community, ann):
    ann.spaces.create("scratch")
    ann.inbox.always("delete-duplicates", "scratch")
    for path in ("scratch/x", "scratch/twin", "scratch/table", "ann/x"):
        ann.data.add(community.file(IRIS), path, secret=path.endswith("table"), readable=not path.endswith("table"))
    assert ann.data.delete("scratch/x").duplicates == ("ann/x", "scratch/table") == tuple(paths(ann))


def test_former_member_is_asked_before_their_file_is_replaced(community, ann, bob):
    ann.spaces.create("lab", "shared", ["bob"])
    bob.data.add(community.file(b"bob's"), "lab/x")
    approve_all(ann, kind="addition")
    ann.spaces.remove("lab", "bob")
    assert ann.data.add(community.file(b"ann's"), "lab/x", replace=True).waiting == ("bob",)


def test_owner_signs_no_order_to_erase_another_table_than_the_one_named(community, ann, monkeypatch):
    table = community.table(ann, IRIS).removeprefix("warifu://")
    # The coordinator now shows that table, whichever path is named.
    at_path = ItemStore.at_path
    monkeypatch.setattr(ItemStore, "at_path", lambda store, user, _: at_path(store, user, table))
    with pytest.raises(WarifuError, match="another"):
        ann.data.add(community.file(b"x"), "ann/x", replace=True)
    with pytest.raises(WarifuError, match="another"):
        ann.data.delete("ann/x")
    assert paths(ann) == [table]
