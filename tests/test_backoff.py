import time

from actum._backoff import Backoff


def test_pauses_double_up_to_the_limit_and_start_again_after_a_reset():
    backoff = Backoff(1, 5)
    assert [backoff.pause() for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.pause() == 1


def test_pauses_start_again_after_a_calm_time(monkeypatch):
    backoff = Backoff(1, 5, calm_after=30)
    assert [backoff.pause(), backoff.pause()] == [1, 2]
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic(): now + 40)
    assert backoff.pause() == 1
