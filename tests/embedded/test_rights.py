"""Every role, action and kind of space, in tables."""

from contextlib import closing

import pytest
from community import Community, approve_all
from samples import dataset

from warifu.client import InputError, NotPermittedError
from warifu.party import reputation

ROLES = ["admin", "owner", "researcher", "student"]
KINDS = ["personal", "shared", "project"]
ROWS = dataset("iris")[::5]

# What a user may do with an item, by how they stand to it. "member" is of the item's space.
ON_A_FILE = {
    ("personal", "owns"): "see get replace delete share publish",
    ("personal", "shared with"): "see get",
    ("personal", "published"): "see get",
    ("personal", "stranger"): "",
    ("shared", "owns"): "see get replace delete share publish",
    ("shared", "member"): "see get replace",  # as a proposal, which its owner must approve
    ("shared", "shared with"): "see get",
    ("shared", "published"): "see get",
    ("shared", "stranger"): "",
    ("project", "owns"): "see get replace delete share publish confirm",
    ("project", "member"): "see get replace delete confirm",
    ("project", "shared with"): "see get",
    ("project", "published"): "see get",
    ("project", "confirmed"): "see get",
    ("project", "stranger"): "",
}
ON_A_SECRET_TABLE = {
    ("personal", "owns"): "see get train replace delete share publish",
    ("personal", "shared with"): "see train",
    ("personal", "published"): "see",  # and may ask for its columns
    ("personal", "stranger"): "",
    ("shared", "owns"): "see get train replace delete share publish",
    ("shared", "member"): "see train",
    ("shared", "shared with"): "see train",
    ("shared", "published"): "see",
    ("shared", "stranger"): "",
    ("project", "owns"): "see get train replace delete share publish confirm",
    ("project", "member"): "see train",
    ("project", "shared with"): "see train",
    ("project", "published"): "see",
    ("project", "confirmed"): "see",
    ("project", "stranger"): "",
}
NEVER = {"admin": "", "owner": "", "researcher": "publish confirm", "student": "publish confirm train"}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, closing(Community(tmp_path_factory.mktemp("rights"))) as community:
        patch.setattr(reputation, "FREE_REFUSALS", 10**6)
        community.by_role = {role: community.user(role) for role in ROLES[1:]} | {"admin": community.admin}
        community.host, community.bystander = community.user(), community.user()
        community.host.inbox.always("accept-additions")
        yield community


def allowed(action):
    try:
        action()
    except NotPermittedError:
        return False
    return True


def new_space(world, kind, owner, *members):
    if kind == "personal":
        return owner.name
    world.host.spaces.create(name := world.unique("space"), kind, [member.name for member in members])
    return name


def ask_to_train(user, path):
    user.train(f"warifu://{path}", "target", steps=1, hidden=2).cancel()


@pytest.mark.parametrize(
    ("role", "secret", "kind", "standing"),
    [
        (role, secret, *case)
        for role in ROLES
        for secret, table in enumerate([ON_A_FILE, ON_A_SECRET_TABLE])
        for case in table
        if (role, secret, case[1]) != ("student", 1, "owns")
    ],
)
def test_actions_on_an_item(world, role, secret, kind, standing):
    user, secret = world.by_role[role], bool(secret)
    owner = user if standing == "owns" else world.host
    space = new_space(world, kind, owner, *[user] * (standing in ("owns", "member")))
    path, file = f"{space}/{world.unique('item')}", world.file(ROWS)
    owner.data.add(file, path, secret=secret)
    approve_all(user, kind="addition")
    if standing == "shared with":
        owner.data.share(path, user.name)
    elif standing in ("published", "confirmed"):
        getattr(owner.data, standing.removesuffix("ed"))(path)
    actions = {
        "get": lambda: world.read(user, path),
        "share": lambda: user.data.share(path, world.bystander.name),
        "publish": lambda: user.data.publish(path),
        **({"confirm": lambda: user.data.confirm(path)} if kind == "project" else {}),
        **({"train": lambda: ask_to_train(user, path)} if secret else {}),
        "replace": lambda: user.data.add(file, path, secret=secret, replace=True),
        "delete": lambda: user.data.delete(path),
    }
    sees = {"see"} if path in [item.path for item in user.data.list()] else set()
    expected = (ON_A_SECRET_TABLE if secret else ON_A_FILE)[kind, standing]
    assert sees | {name for name, action in actions.items() if allowed(action)} == set(expected.split()) - set(
        NEVER[role].split()
    )


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("member", [True, False])
@pytest.mark.parametrize("secret", [True, False])
def test_adding(world, role, kind, member, secret):
    user = world.by_role[role]
    space = new_space(world, kind, user if member else world.host, *[user] * member)
    added = allowed(lambda: user.data.add(world.file(ROWS), f"{space}/{world.unique('item')}", secret=secret))
    assert added == (member and not (secret and role == "student"))


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("admin", "invite remove shared project train"),
        ("owner", "shared project train"),
        ("researcher", "shared project train"),
        ("student", "train"),
    ],
)
def test_actions_without_an_item(world, role, expected):
    user, victim = world.by_role[role], world.user("student")
    actions = {
        "invite": lambda: user.users.invite(world.unique("guest"), "student"),
        "remove": lambda: user.users.remove(victim.name),
        "shared": lambda: user.spaces.create(world.unique("space"), "shared"),
        "project": lambda: user.spaces.create(world.unique("space"), "project"),
        "train": lambda: user.train(ROWS, "target", steps=1, hidden=2).cancel(),
    }
    assert {name for name, action in actions.items() if allowed(action)} == set(expected.split())


@pytest.mark.parametrize("kind", KINDS[1:])
def test_founder_chooses_the_members_and_anyone_may_leave(world, kind):
    member, outsider = world.by_role["owner"], world.by_role["admin"]
    space = new_space(world, kind, None, member)
    world.host.data.add(world.file(b"x"), f"{space}/x")
    approve_all(member, kind="addition")
    for user in (member, outsider):
        assert not allowed(lambda user=user: user.spaces.add(space, outsider.name))
        assert not allowed(lambda user=user: user.spaces.remove(space, world.host.name))
    assert not allowed(lambda: member.spaces.add(member.name, outsider.name))
    world.host.spaces.add(space, outsider.name)
    assert world.read(outsider, f"{space}/x") == b"x"
    member.spaces.remove(space, member.name)
    assert not allowed(lambda: world.read(member, f"{space}/x"))
    with pytest.raises(InputError, match="taken"):
        member.spaces.create(world.host.name)
