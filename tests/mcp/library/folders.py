"""An open resource, and a scoped one inside it."""

from actum import Actions

files = Actions("files")


def below(typed: str) -> list[str]:
    return [f"{typed}a", f"{typed}secret/a"]


@files.resource("files:///{+path}{?lines}", complete={"path": below})
def file(path: str, lines: int = 0) -> str:
    """Any file."""
    return f"file {path}"


@files.resource("files:///secret/{name}", scopes=["staff"], tags=["secret"])
def secret(name: str) -> str:
    """A secret file."""
    return f"secret {name}"
