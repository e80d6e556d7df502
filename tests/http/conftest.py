import pytest


@pytest.fixture(params=["http", "mcp"])
def surface(request):
    return request.param
