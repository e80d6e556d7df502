from tests.support.stores import postgres, sqlite, url  # noqa: F401
