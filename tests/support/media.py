"""Small real files to attach to tests."""

import base64
import io
import struct
import wave
import zlib

PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"


def png(shade=0, width=3):
    """An image of one row of grey pixels, not compressed."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0)
    pixels = zlib.compress(bytes([0] + [shade] * width), level=0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def wav():
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(range(200)))
    return buffer.getvalue()


def encoded(content):
    return base64.b64encode(content).decode()


def attach(user, files):
    """Write files into the project, and return their paths."""
    for path, content in files.items():
        (user.root / path).parent.mkdir(parents=True, exist_ok=True)
        (user.root / path).write_bytes(content)
    return list(files)
