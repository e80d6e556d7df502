from tests.conftest import own_state_folder  # noqa: F401
