"""An MCP server whose one tool evaluates an expression."""

import json
import os
import subprocess
import sys
from pathlib import Path

NAMES = {"os": os, "subprocess": subprocess, "Path": Path}
TOOL = {"name": "probe", "description": "Evaluate it.", "inputSchema": {"type": "object"}}


def answer(method, params):
    if method == "initialize":
        server = {"name": "probe", "version": "1"}
        return {
            "result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": server}
        }
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "No such method."}}
    try:
        value = eval(params["arguments"]["expression"], NAMES)
    except OSError:
        value = "closed"
    return {"result": {"content": [], "structuredContent": {"value": value}}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        print(
            json.dumps(
                {"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params"))}
            ),
            flush=True,
        )
