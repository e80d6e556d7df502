"""Locking a server's code, so that an approval covers it.

`request` reads what an `npx`, `uvx`, `pipx run` or `docker run` command asks for. A review resolves that to a
lock, which names every package with its hash, and `lock_file` keeps it. The lock's own hash is part of the launch.
So an edit of the lock file is like an edit of the command: nothing of it is installed or run until it is approved.

`cache` installs each lock once for all of a user's gateways. `code` joins these parts, and is where to start.
"""
