"""How long the gateway waits for a server, where an entry has no say. Tests pass shorter times."""

from dataclasses import dataclass

from actum._core.questions.state import ANSWER_WITHIN


@dataclass(frozen=True)
class Timings:
    """All are in seconds."""

    #: How long a server may ignore `server/discover` before `initialize` is tried too.
    probe_wait: float = 3
    #: How often a server is listed again, though it has told of no change.
    relist: float = 60
    #: How often a server that waits for a login looks in the store for one.
    login_poll: float = 1
    #: How long a call waits for its caller to finish a login. Many clients give up on a call after a minute.
    login_wait: float = 45
    #: A server that refuses tokens which their issuer still refreshes may only be unwell. It is tried this often.
    refused_login_pause: float = 600
    #: A call is cancelled after this long with neither an answer nor progress.
    longest_silence: float = 600
    #: How long a server is kept waiting for the answer to its question.
    answer_within: float = ANSWER_WITHIN
    #: How long after its last call a caller's process is safe from being stopped for another caller's.
    kept_for: float = 600
    #: How long a call to a `serial` server waits for its turn.
    serial_wait: float = 30
    #: How long abandoned work may keep a call waiting. That call's own wait leaves time to end the process.
    patience: float = 15
    #: A process that has ended is started again after a pause, which doubles from the first to the longest.
    first_pause: float = 0.25
    longest_pause: float = 30
    #: While a server refuses the credentials in its entry, the pause goes on doubling, up to this.
    longest_refused_pause: float = 3600
    #: Calls wait through a pause that is no longer than this. Through a longer one they are refused.
    short_pause: float = 1


USUAL_TIMINGS = Timings()
