"""Ends TLS in front of a server on this machine, and prints its own port. Usage: tls_proxy.py CERTIFICATE KEY PORT"""

import asyncio
import ssl
import sys


async def copy(reader, writer):
    while data := await reader.read(1 << 16):
        writer.write(data)
        await writer.drain()
    writer.close()


async def main(certificate, key, port):
    async def serve(reader, writer):
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", int(port))
        await asyncio.gather(copy(reader, back_writer), copy(back_reader, writer), return_exceptions=True)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["h2"])
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main(*sys.argv[1:]))
