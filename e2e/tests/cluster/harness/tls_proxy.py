"""Takes TLS on port 8443, with the certificate and key in IDENTITY, and passes the bytes to the
given host:port.
"""

import asyncio
import os
import ssl
import sys
import tempfile


async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
        await writer.drain()
    writer.close()


async def relay(reader, writer):
    host, port = sys.argv[1].rsplit(":", 1)
    upstream_reader, upstream_writer = await asyncio.open_connection(host.strip("[]"), port)
    await asyncio.gather(copy(reader, upstream_writer), copy(upstream_reader, writer))


async def main():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile("w") as identity:
        print(os.environ["IDENTITY"], file=identity, flush=True)
        context.load_cert_chain(identity.name)
    server = await asyncio.start_server(relay, port=8443, ssl=context)
    await server.serve_forever()


asyncio.run(main())
