"""Random values of each type that a database has, as SQL. They lean towards the ends of their ranges."""

import json
import math
import struct
from collections.abc import Callable
from random import Random
from typing import Any

Maker = Callable[[Random], str]
LETTERS = "aZ09 ,'\"\\{}()\n\t\x01é€数😀"


def whole(bits: int, is_signed: bool = True) -> Maker:
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if is_signed else (0, 2**bits - 1)
    return lambda chance: str(chance.choice([low, high, 0, 1, chance.randint(low, high), chance.randint(low, high)]))


def decimal(precision: int, scale: int) -> Maker:
    def make(chance: Random) -> str:
        digits = "".join(chance.choices("0009123456789", k=chance.randint(1, precision))).zfill(scale + 1)
        point = len(digits) - scale
        return f"{chance.choice(['', '-'])}{digits[:point]}{'.' if scale else ''}{digits[point:]}"

    return make


def floating(code: str) -> Maker:
    def make(chance: Random) -> str:
        (number,) = struct.unpack(code, chance.randbytes(struct.calcsize(code)))
        return f"{number:.17e}" if math.isfinite(number) else "0"

    return make


def text(longest: int, letters: str = LETTERS) -> Maker:
    return lambda chance: "".join(chance.choices(letters, k=chance.choice([0, longest, chance.randint(0, longest)])))


def hexadecimal(longest: int) -> Maker:
    return lambda chance: bytes(chance.choices([0, 0, 32, 39, 92, 200, 255], k=chance.randint(0, longest))).hex()


def one_of(*values: str) -> Maker:
    return lambda chance: chance.choice(values)


def day(first: int = 1, last: int = 9999) -> Maker:
    return lambda chance: f"{chance.randint(first, last):04}-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}"


def clock(hours: int = 23, signs: tuple[str, ...] = ("",)) -> Maker:
    def make(chance: Random) -> str:
        hour, micros = chance.choice([0, chance.randint(0, hours)]), chance.choice([0, chance.randrange(999_000)])
        return f"{chance.choice(signs)}{hour:02}:{chance.choice([0, 59]):02}:{chance.randint(0, 58):02}.{micros:06}"

    return make


def moment(first: int = 2, last: int = 9998) -> Maker:
    return lambda chance: f"{day(first, last)(chance)} {clock()(chance)}"


def uuid(chance: Random) -> str:
    digits = chance.randbytes(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


def document(*numbers: Any) -> Maker:
    def value(chance: Random, depth: int) -> Any:
        members = [value(chance, depth - 1) for _ in range(chance.randint(0, 3) if depth else 0)]
        scalars = [None, True, text(6)(chance), int(whole(chance.choice([16, 32, 64]))(chance)), *numbers]
        return chance.choice([members, {text(3)(chance): member for member in members}, chance.choice(scalars)])

    return lambda chance: json.dumps(value(chance, 3))


def array(element: Maker) -> Maker:
    def quoted(chance: Random) -> str:
        escaped = element(chance).replace("\\", "\\\\").replace('"', '\\"')
        return chance.choice([f'"{escaped}"', f'"{escaped}"', "NULL"])

    return lambda chance: "{" + ",".join(quoted(chance) for _ in range(chance.randint(0, 3))) + "}"


POSTGRES_TYPES = "CREATE TYPE mood AS ENUM ('glad', 'a b'); CREATE DOMAIN price AS numeric(8,2)"
POSTGRES_SCALARS: dict[str, Maker] = {
    "boolean": one_of("t", "f"),
    **{name: whole(bits) for name, bits in [("smallint", 16), ("integer", 32), ("bigint", 64)]},
    "real": lambda chance: chance.choice(["NaN", "-Infinity", "-0", *[floating("f")(chance)] * 5]),
    "double precision": lambda chance: chance.choice(["NaN", "Infinity", "-0", *[floating("d")(chance)] * 5]),
    **{f"numeric({p},{s})": decimal(p, s) for p, s in [(1, 0), (9, 9), (18, 2), (38, 0), (38, 20), (60, 30)]},
    "numeric": decimal(50, 5),
    "price": decimal(8, 2),
    "text": text(40),
    "varchar(5)": text(5),
    "bytea": lambda chance: "\\x" + hexadecimal(9)(chance),
    "uuid": uuid,
    "date": day(),
    "time": clock(),
    "timetz": lambda chance: clock()(chance) + chance.choice(["+05:30", "-08"]),
    "timestamp": moment(),
    "timestamptz": lambda chance: moment()(chance) + chance.choice(["+05:30", "-08"]),
    "interval": lambda chance: f"{whole(16)(chance)} months {whole(16)(chance)} days {clock(99, ('', '-'))(chance)}",
    "json": document(1.5, 1e300),
    "jsonb": document(1.5, 1e-30),
    "mood": one_of("glad", "a b"),
}
POSTGRES = POSTGRES_SCALARS | {f"{name}[]": array(maker) for name, maker in POSTGRES_SCALARS.items()}
POSTGRES |= {
    "char(4)": text(4),
    "int4range": one_of("[1,5)", "empty"),
    "bit(3)": one_of("101"),
    "point": one_of("(1,2)"),
}
# The log's spelling of these will not do, so their rows are read again.
POSTGRES_READ_AGAIN: dict[str, Maker] = {
    "inet": one_of("10.0.0.1", "::1/64"),
    "money": decimal(9, 2),
    "xml": one_of("<?xml version='1.0'?><a/>", "text"),
}


def as_text(maker: Maker) -> Maker:
    return lambda chance: f"CONVERT(x'{maker(chance).encode().hex()}' USING utf8mb4)"


def as_bytes(longest: int) -> Maker:
    return lambda chance: f"x'{hexadecimal(longest)(chance)}'"


INTEGERS = [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64)]
MYSQL: dict[str, Maker] = {
    "year": one_of("0", "1901", "2155"),
    "point": lambda chance: f"POINT({whole(16)(chance)}, 0.5)",
    **{name: whole(bits) for name, bits in INTEGERS},
    **{f"{name} unsigned": whole(bits, False) for name, bits in INTEGERS},
    **{f"bit({bits})": whole(bits, False) for bits in [1, 9, 63, 64]},
    **{f"decimal({p},{s})": decimal(p, s) for p, s in [(1, 0), (9, 9), (18, 2), (19, 10), (38, 0), (65, 30)]},
    "int(9) zerofill": whole(16, False),
    "float": floating("f"),
    "double": floating("d"),
    "date": as_text(lambda chance: chance.choice([day()(chance), "0000-00-00", "2024-00-09"])),
    **{f"time({digits})": as_text(clock(837, ("", "-"))) for digits in range(7)},
    **{f"datetime({digits})": as_text(moment()) for digits in range(7)},
    **{f"timestamp({digits}) NULL": as_text(moment(1971, 2037)) for digits in [0, 1, 4, 6]},
    **{name: as_text(text(9, LETTERS + "\0")) for name in ["char(9)", "varchar(9)", "tinytext", "text", "longtext"]},
    **{name: as_text(text(200)) for name in ["char(200)", "varchar(300)"]},
    "varchar(9) CHARACTER SET latin1": as_text(text(9, "aé€ \x81ÿ")),
    "char(9) CHARACTER SET cp1251": as_text(text(9, "aж№ ")),
    **{name: as_bytes(5) for name in ["binary(5)", "varbinary(5)", "tinyblob", "mediumblob"]},
    "enum('z', 'é', '', 'a,b')": one_of("1", "2", "3", "4", "'unknown'"),
    "enum('né', 'b') CHARACTER SET latin1": one_of("1", "2"),
    f"set({', '.join(repr(f'm{bit}') for bit in range(40))})": whole(40, False),
    "json": as_text(document(1.5, 100.0, -0.001)),
}
MYSQL_READ_AGAIN: dict[str, Maker] = {
    "json": as_text(document(1e300, 1.5e-9, 2**64 + 5)),
    "varchar(9) CHARACTER SET utf16": as_text(text(9)),
    "varchar(9) CHARACTER SET gbk": as_text(text(9, "a数")),
}
MARIADB_READ_AGAIN = MYSQL_READ_AGAIN | {"uuid": as_text(uuid), "inet6": as_text(one_of("::1", "2001:db8::ff"))}
