"""Greets, and then echoes until it is told `bye`. It answers a line of input with its port."""

import asyncio
import ssl

from websockets.asyncio.server import serve


def guard(connection, request):
    if request.headers.get("authorization") != "Bearer real-secret":
        return connection.respond(401, "refused")


async def talk(connection):
    await connection.send("greeting")
    async for message in connection:
        if message == "bye":
            return await connection.close(4000, "done")
        if message == "tell":
            sent = connection.request.headers["authorization"]
            message = ["you sent ", sent[:12], sent[12:], " to me"]  # A fragment for each.
        await connection.send(message)


async def main():
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain("cert.pem", "key.pem")
    server = await serve(talk, "127.0.0.1", 0, ssl=tls, process_request=guard, open_timeout=None)
    input()
    print(server.sockets[0].getsockname()[1])
    await server.serve_forever()


asyncio.run(main())
