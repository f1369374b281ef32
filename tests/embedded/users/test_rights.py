"""Who may do what: every role, action and kind of space, checked against tables of what is allowed."""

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
# What a role may never do, whatever the tables above say.
NEVER = {"admin": "", "owner": "", "researcher": "publish confirm", "student": "publish confirm train"}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """One community for all the cases: a user of each role, a host who owns things, and a bystander."""
    with pytest.MonkeyPatch.context() as patch, closing(Community(tmp_path_factory.mktemp("rights"))) as community:
        patch.setattr(reputation, "FREE_REFUSALS", 10**6)
        community.by_role = {role: community.user(role) for role in ROLES[1:]} | {"admin": community.admin}
        community.host = community.user()
        community.bystander = community.user()
        community.host.inbox.always("accept-additions")
        yield community


def allowed(action):
    """Try an action, and return whether it was permitted."""
    try:
        action()
    except NotPermittedError:
        return False
    return True


def new_space(world, kind, owner, members):
    """Return the name of the owner's personal space, or of a new space that the host founds with these members."""
    if kind == "personal":
        return owner.name
    name = world.unique("space")
    world.host.spaces.create(name, kind, [member.name for member in members])
    return name


def ask_to_train(user, path):
    user.train(f"warifu://{path}", "target", steps=1, hidden=2).cancel()


def item_cases():
    """Yield each role with each row of the two tables. A student cannot own a secret table."""
    for role in ROLES:
        for kind, standing in ON_A_FILE:
            yield role, False, kind, standing
        for kind, standing in ON_A_SECRET_TABLE:
            if role != "student" or standing != "owns":
                yield role, True, kind, standing


@pytest.mark.parametrize(("role", "secret", "kind", "standing"), list(item_cases()))
def test_actions_on_an_item(world, role, secret, kind, standing):
    user = world.by_role[role]
    owner = user if standing == "owns" else world.host
    space = new_space(world, kind, owner, [user] if standing in ("owns", "member") else [])
    path = f"{space}/{world.unique('item')}"
    file = world.file(ROWS)
    owner.data.add(file, path, secret=secret, readable=not secret)
    approve_all(user, kind="addition")
    if standing == "shared with":
        owner.data.share(path, user.name)
    elif standing == "published":
        owner.data.publish(path)
    elif standing == "confirmed":
        owner.data.confirm(path)

    # They are tried in this order, so those that destroy the item come last.
    actions = {
        "get": lambda: world.read(user, path),
        "share": lambda: user.data.share(path, world.bystander.name),
        "publish": lambda: user.data.publish(path),
    }
    if kind == "project":
        actions["confirm"] = lambda: user.data.confirm(path)
    if secret:
        actions["train"] = lambda: ask_to_train(user, path)
    actions["replace"] = lambda: user.data.add(file, path, secret=secret, readable=not secret, replace=True)
    actions["delete"] = lambda: user.data.delete(path)

    permitted = {"see"} if path in [item.path for item in user.data.list()] else set()
    permitted |= {name for name, action in actions.items() if allowed(action)}
    table = ON_A_SECRET_TABLE if secret else ON_A_FILE
    assert permitted == set(table[kind, standing].split()) - set(NEVER[role].split())


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("member", [True, False])
@pytest.mark.parametrize("secret", [True, False])
def test_adding(world, role, kind, member, secret):
    user = world.by_role[role]
    space = new_space(world, kind, user if member else world.host, [user] if member else [])
    added = allowed(
        lambda: user.data.add(world.file(ROWS), f"{space}/{world.unique('item')}", secret=secret, readable=not secret)
    )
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
    user = world.by_role[role]
    victim = world.user("student")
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
    member = world.by_role["owner"]
    outsider = world.by_role["admin"]
    space = new_space(world, kind, world.host, [member])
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
