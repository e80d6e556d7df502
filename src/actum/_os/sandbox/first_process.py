"""The first program in a sandbox. It finishes what bubblewrap can't do, and then becomes the real program.

It runs as a script, with only the standard library. Its one argument is a file descriptor that holds its orders.
"""

import marshal
import os
import signal
import sys

_CREATE_RULESET, _RESTRICT_SELF, _SCOPE_ABSTRACT_SOCKETS = 444, 446, 1


def hand_over_listeners(descriptor: int, addresses: list[tuple[str, int]]) -> None:
    import socket

    with socket.socket(fileno=descriptor) as channel:
        for address, port in addresses:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            with socket.create_server((address, port), family=family) as listening:
                socket.send_fds(channel, [b"."], [listening.fileno()])


def close_abstract_sockets() -> None:
    """Abstract Unix sockets, such as a desktop's, come with the host's network. Landlock closes them.

    That takes Linux 6.12. On an older one they stay a part of the network that was granted.
    """
    import ctypes

    call, number = ctypes.CDLL(None, use_errno=True).syscall, ctypes.c_long
    rules = (ctypes.c_uint64 * 3)(0, 0, _SCOPE_ABSTRACT_SOCKETS)
    ruleset = call(number(_CREATE_RULESET), rules, number(ctypes.sizeof(rules)), number(0))
    if ruleset >= 0 and call(number(_RESTRICT_SELF), number(ruleset), number(0)) != 0:
        sys.exit(f"The sandbox can't close abstract sockets: {os.strerror(ctypes.get_errno())}.")


def main(descriptor: int) -> None:
    with open(descriptor, "rb") as file:
        orders = marshal.load(file)
    if orders["listeners"]:
        hand_over_listeners(orders["channel"], orders["listeners"])
    if orders["shares_network"]:
        close_abstract_sockets()
    # A signal that is ignored here would stay ignored in the program.
    for number in (signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = orders["argv"][0]
    try:
        os.execve(program, orders["argv"], orders["env"])
    except OSError as error:
        sys.exit(
            f"{os.fsdecode(program)} can't start in its sandbox: {error.strerror}. "
            "Add the folders of its code and its interpreter to the sandbox's read."
        )


if __name__ == "__main__":
    main(int(sys.argv[1]))
