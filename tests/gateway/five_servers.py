"""Five real servers, as people's files name them: with no version. The tests and the benchmark both use them."""

import subprocess


def five_servers(folder):
    """By name: its command, and a tool with its arguments and some text of its answer."""
    subprocess.run(["git", "init", "-q", folder], check=True)
    (folder / "note.txt").write_text("Dear diary")
    npx = ["npx", "-y"]
    thought = {"thought": "x", "nextThoughtNeeded": False, "thoughtNumber": 1, "totalThoughts": 1}
    return {
        "files": (
            [*npx, "@modelcontextprotocol/server-filesystem", str(folder)],
            ("read_text_file", {"path": str(folder / "note.txt")}, "Dear diary"),
        ),
        "memory": ([*npx, "@modelcontextprotocol/server-memory"], ("read_graph", {}, "entities")),
        "thinking": (
            [*npx, "@modelcontextprotocol/server-sequential-thinking"],
            ("sequentialthinking", thought, "thoughtHistoryLength"),
        ),
        "git": (["uvx", "mcp-server-git"], ("git_status", {"repo_path": str(folder)}, "note.txt")),
        "time": (["uvx", "mcp-server-time"], ("get_current_time", {"timezone": "Asia/Tokyo"}, "+09:00")),
    }
