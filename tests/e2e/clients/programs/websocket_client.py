import asyncio
import os

from websockets.asyncio.client import connect


async def main():
    async with connect("wss://a.test:9443/", open_timeout=None) as socket:
        print(*(extension.name for extension in socket.protocol.extensions), await socket.recv())
        large = os.urandom(900_000)
        await socket.send("text")
        await socket.send(large)
        print(await socket.recv(), await socket.recv() == large)
        await socket.send("tell")
        print(await socket.recv())
        await (await socket.ping())
        print("pong")
        await socket.send("bye")
        await socket.wait_closed()
        print("closed", socket.close_code, socket.close_reason)


asyncio.run(main())
