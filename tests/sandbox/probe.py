"""Runs in a sandbox: evaluates each argument, and prints a list of what came of them."""

import glob
import http.client
import json
import os
import socket
import sys
import urllib.request
from pathlib import Path


def read(path):
    return Path(path).read_text()


def write(path, text="written"):
    Path(path).write_text(text)
    return "written"


def send(family, kind, address):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as connection:
        connection.connect(address)
        connection.send(b"hello")
        return "sent"


def get(url, size=None):
    """Through the proxy that the variables name. With a size, the length of what a POST gets back."""
    with urllib.request.urlopen(url, size and b"x" * size) as response:
        return len(response.read()) if size else response.read().decode()


def direct(host, port):
    connection = http.client.HTTPConnection(host, port)
    connection.request("GET", "/")
    return connection.getresponse().read().decode()


def tunnel(host, port):
    connection = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"))
    connection.set_tunnel(host, port)
    connection.request("GET", "/")
    return connection.getresponse().read().decode()


def of_each_process(name):
    texts = []
    for path in glob.glob(f"/proc/[0-9]*/{name}"):
        try:
            texts.append(read(path))
        except OSError:
            continue
    return "".join(texts)


def outcome(expression):
    try:
        return eval(expression)
    except OSError:
        return "closed"


print(json.dumps([outcome(each) for each in sys.argv[1:]]))
