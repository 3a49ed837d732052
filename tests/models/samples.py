"""Attachments of a chosen size."""

import io
import random
import struct
import zlib

from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject


def png(width, height, size=0):
    """A black picture, padded to about `size` bytes."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(bytes((1 + (width + 7) // 8) * height)))
    padding = chunk(b"paDd", random.Random(1).randbytes(size))
    return b"\x89PNG\r\n\x1a\n" + header + padding + rows + chunk(b"IEND", b"")


def pdf(pages, text="Some words.", size=0, points=(612, 792)):
    """The same text on each page, padded to about `size` bytes."""

    def named(**fields):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in fields.items()})

    writer, file = PdfWriter(), io.BytesIO()
    font = named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for _ in range(pages):
        page = writer.add_blank_page(*points)
        page[NameObject("/Resources")] = named(Font=named(F=font))
        content = ContentStream(None, writer)
        content.set_data(f"BT /F 9 Tf 9 700 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    writer.add_attachment("padding", random.Random(1).randbytes(size))
    writer.write(file)
    return file.getvalue()
