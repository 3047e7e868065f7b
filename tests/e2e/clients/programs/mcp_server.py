"""An MCP server on the official SDK. It answers a line of input with its port."""

import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server import MCPServer

server = MCPServer("mail")


@server.tool()
def search(words: str) -> str:
    return f"found {words}"


@server.tool()
def broken() -> str:
    raise ValueError("it is broken")


@server.tool()
def send(to: str) -> str:
    Path("sent").write_text(to)
    return "sent"


transport = sys.stdin.readline().strip()
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1])
app = server.streamable_http_app(host="mcp.test", json_response=transport == "json")
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
