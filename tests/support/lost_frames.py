"""Loses frames of a recorded job at moments that are given by its engines' events."""

from warifu.schemas.rounds import Frame
from warifu.schemas.wire import unpack


def after(kind, count):
    """Return the moment just after a party's `count`-th event of a kind, over all its attempts."""

    def has_come(events):
        return isinstance(events[-1], kind) and sum(isinstance(event, kind) for event in events) == count

    return has_come


class LostFrames:
    """Loses the sender's first frame on a topic after each moment in turn. Pass `hooks` to `record_job`.

    A moment is a test of the sender's events so far. Its events and its frames come from one thread, so the same
    frame is lost in every run.
    """

    def __init__(self, sender, topic, *moments):
        self.hooks = {"on_event": self._see, "on_round": self._carry}
        self.triggers = []
        """The event at each moment that has come."""
        self.lost = []
        self._sender = sender
        self._topic = topic
        self._moments = list(moments)
        self._events = []

    def _see(self, folder, event):
        if folder.keyring.name != self._sender:
            return
        self._events.append(event)
        if self._moments and self._moments[0](self._events):
            del self._moments[0]
            self.triggers.append(event)

    def _carry(self, send, to, body):
        frame = unpack(Frame, body)
        if (frame.sender, frame.topic) == (self._sender, self._topic) and len(self.lost) < len(self.triggers):
            self.lost.append(frame)
        else:
            send(to, body)
