"""`auth: iam` for RDS. A server that asks for the password in the clear receives the token, as RDS does."""

import socket
import struct
from datetime import datetime
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

import boto3
import pytest

from harness.command import Command
from harness.redshift import message, read_message


def as_postgres(stream):
    stream.read(struct.unpack("!I", stream.read(4))[0] - 4)
    stream.write(message(b"R", struct.pack("!I", 3)))
    stream.flush()
    return read_message(stream)[1]


def as_mysql(stream):
    def exchange(number, body):
        stream.write(struct.pack("<I", len(body) | number << 24) + body)
        stream.flush()
        return stream.read(struct.unpack("<I", stream.read(4))[0] & 0xFFFFFF)

    abilities = struct.pack("<HBHHB", 0x8208, 45, 2, 0x0008, 21)
    exchange(
        0, b"\n8.4.0\0" + bytes(4) + b"12345678\0" + abilities + bytes(10) + b"901234567890\0mysql_native_password\0"
    )
    return exchange(2, b"\xfemysql_clear_password\0")


@pytest.mark.parametrize(("scheme", "receive"), [("postgres", as_postgres), ("mysql", as_mysql)])
def test_the_password_is_the_token_that_botocore_makes(tmp_path, scheme, receive):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        port = server.getsockname()[1]
        command = Command(tmp_path, {"url": f"{scheme}://data%40team@127.0.0.1:{port}/shop", "auth": "iam"})
        command.define(t={})
        run = command.start("run")
        with server.accept()[0] as connection, connection.makefile("rwb") as stream:
            token = receive(stream).rstrip(b"\0").decode()
    assert "X-Amz" not in "".join(run.communicate())

    def parts(token):
        url = urlsplit(f"https://{token}")
        return url.netloc, url.path, parse_qs(url.query)

    signed_at = datetime.strptime(parts(token)[2]["X-Amz-Date"][0], "%Y%m%dT%H%M%SZ")
    with patch("botocore.auth.get_current_datetime", return_value=signed_at):
        assert parts(token) == parts(boto3.client("rds").generate_db_auth_token("127.0.0.1", port, "data@team"))
