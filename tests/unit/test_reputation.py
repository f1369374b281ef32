"""Refusals and floods slow down only the caller who causes them."""

from warifu.party.reputation import FREE_REFUSALS, Reputation


def test_refusals_slow_only_their_caller_and_are_forgiven():
    now = 1000.0
    reputation = Reputation(lambda: now)

    def visit(caller, refused):
        """Make one request, and return the pause that was asked for in place of serving it."""
        pause = reputation.enter(caller)
        if not pause:
            reputation.leave(caller, refused)
        return pause

    assert not any(visit("mallory", refused=True) for _ in range(FREE_REFUSALS + 1))
    pauses = []
    for _ in range(5):
        pauses.append(visit("mallory", refused=True))
        assert not visit("ann", refused=False)
        now += pauses[-1]
        assert not visit("mallory", refused=True)
    assert pauses[0] > 0
    assert pauses == sorted(pauses)
    assert pauses[-1] > 4 * pauses[0]
    now += 600
    assert not any(visit("mallory", refused=False) for _ in range(100))


def test_requests_under_way_are_limited():
    reputation = Reputation()
    assert [bool(reputation.enter("greedy")) for _ in range(25)] == [False] * 24 + [True]
