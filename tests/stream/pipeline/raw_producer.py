"""Produce, over Kafka's wire protocol, the records that confluent-kafka cannot."""

import socket
import struct


def _varint(number):
    number, encoded = (number << 1) ^ (number >> 63), b""
    while number > 0x7F:
        encoded, number = encoded + bytes([number & 0x7F | 0x80]), number >> 7
    return encoded + bytes([number])


def _sized(data):
    return _varint(len(data)) + data


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def produce_raw(broker, topic, value, timestamp, header_name=None):
    """Append one record with no key to partition 0."""
    headers = _varint(1) + _sized(header_name) + _sized(b"1") if header_name else _varint(0)
    record = _sized(b"\0" + _varint(0) + _varint(0) + _varint(-1) + _sized(value) + headers)
    checked = struct.pack(">hiqqqhii", 0, 0, timestamp, timestamp, -1, -1, -1, 1) + record
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, _crc32c(checked)) + checked
    request = struct.pack(">hhih", 0, 3, 1, -1) + struct.pack(">hhiih", -1, -1, 60_000, 1, len(topic))
    request += topic.encode() + struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = broker.split(":")
    with socket.create_connection((host, int(port)), 60) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        with connection.makefile("rb") as stream:
            reply = stream.read(struct.unpack(">i", stream.read(4))[0])
    (error,) = struct.unpack_from(">h", reply, 18 + len(topic))
    assert error == 0
