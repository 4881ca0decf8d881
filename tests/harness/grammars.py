"""Random statements about the table `t`, put together from each server's grammar. The server refuses some of them."""

from random import Random

POSTGRES_TYPES = [
    *["smallint", "int", "bigint", "numeric(12,2)", "numeric(14,0)", "numeric", "real", "float8", "boolean"],
    *["text", "varchar(6)", "varchar(40)", "char(8)", "date", "timestamp", "timestamp(0)", "timestamptz"],
    *["mood", "mood[]", "int[]", "jsonb", "amount"],
]
MYSQL_TYPES = [
    *["tinyint", "int", "int unsigned", "bigint", "bigint unsigned", "decimal(12,2)", "decimal(14,0)", "double"],
    *["text", "varchar(2)", "varchar(40)", "char(8)", "varchar(40) CHARACTER SET latin1", "varbinary(40)"],
    *["date", "datetime", "datetime(6)", "timestamp(3) NULL"],
    *["enum('1','2','3')", "enum('3','2','1','4')", "enum('1','7','3')"],
]


class Grammar:
    """`u` is the cursor and `id` leads the key. No statement takes either away."""

    types: list[str]

    def __init__(self, chance: Random) -> None:
        self.chance = chance
        self.names = 0

    def name(self) -> str:
        self.names += 1
        return f"n{self.names}"

    def value(self, type_name: str) -> str:
        number = self.chance.randrange(1, 4)
        if "date" in type_name or "time" in type_name:
            return f"'2024-03-0{number} 10:00:0{number}.{number}5'"
        if "bool" in type_name:
            return "true"
        if "[]" in type_name:
            return f"'{{{number}}}'"
        is_fraction = any(word in type_name for word in ["numeric", "decimal", "double", "float", "real"])
        return f"'{number}.25'" if is_fraction else f"'{number}'"

    def statement(self, columns: list[str]) -> str:
        """`columns` are those that may be dropped or changed."""
        if self.chance.random() < 0.6:
            clauses = [self.clause(self.chance.choice(columns)) for _ in range(self.chance.choice([1, 1, 2]))]
            return f"ALTER TABLE t {', '.join(clauses)}"
        return self.chance.choice(self.others(self.chance.choice(columns), self.chance.choice(columns)))

    def clause(self, column: str) -> str:
        raise NotImplementedError

    def others(self, column: str, other: str) -> list[str]:
        raise NotImplementedError

    def common_clauses(self, column: str, type_name: str) -> list[str]:
        default = f"DEFAULT {self.value(type_name)}"
        return [
            f"ADD {self.name()} {type_name} {self.chance.choice(['', default, f'NOT NULL {default}'])}",
            f"ADD {self.name()} bigint GENERATED ALWAYS AS (u * 2) STORED",
            f"DROP {column}",
            f"ALTER {column} {self.chance.choice(['DROP DEFAULT', 'SET DEFAULT NULL'])}",
            "ADD CHECK (u > 0)",
        ]

    def common_statements(self, column: str, other: str) -> list[str]:
        new = self.name()
        renames = [(column, new), (other, column), (new, other)]
        return [
            f"ALTER TABLE t RENAME COLUMN {column} TO {new}",
            "; ".join(f"ALTER TABLE t RENAME COLUMN {old} TO {name}" for old, name in renames),
            f"ALTER TABLE t ADD {new} int DEFAULT 5; ALTER TABLE t ALTER {new} DROP DEFAULT",
            f"CREATE INDEX {new} ON t (u)",
            "TRUNCATE t",
        ]


class Postgres(Grammar):
    types = POSTGRES_TYPES
    setup = "CREATE TYPE mood AS ENUM ('1', '2', '3'); CREATE DOMAIN amount AS numeric(10,1);"
    list_columns = """SELECT attname, format_type(atttypid, atttypmod), attgenerated <> '' FROM pg_attribute
        WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    partitioning = """PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (6);
        CREATE TABLE high PARTITION OF t FOR VALUES FROM (6) TO (MAXVALUE)"""

    def clause(self, column: str) -> str:
        type_name = self.chance.choice(self.types)
        retypes = [
            f"ALTER {column} TYPE {type_name}",
            f"ALTER {column} TYPE {type_name} USING {column}::text::{type_name}",
            f"ALTER {column} TYPE {type_name} USING {self.value(type_name)}::{type_name}",
            f"ALTER {column} TYPE {type_name} USING {column} * 100",
            f"ALTER {column} TYPE int USING u % 7",
        ]
        rest = [
            f"ALTER {column} SET STATISTICS 7",
            f"ALTER {column} DROP EXPRESSION",
            f'ALTER {column} TYPE text COLLATE "POSIX"',
            f"ALTER id TYPE {self.chance.choice(['bigint', 'text', 'numeric(12,0)', 'bigint USING id::int + 100'])}",
            "ALTER u TYPE bigint",
            f"REPLICA IDENTITY {self.chance.choice(['FULL', 'DEFAULT'])}",
            "SET (fillfactor = 70)",
        ]
        return self.chance.choice(retypes * 3 + rest + self.common_clauses(column, type_name))

    def others(self, column: str, other: str) -> list[str]:
        new = self.name()
        publication = "DO $$ DECLARE p name := (SELECT pubname FROM pg_publication); BEGIN {} END $$"
        unpublished = f"UPDATE t SET {column} = NULL, u = u + 1 WHERE u = (SELECT max(u) FROM t)"
        around = f"EXECUTE format('ALTER PUBLICATION %I {{}}', p); {unpublished}; "
        around += "EXECUTE format('ALTER PUBLICATION %I {}', p);"
        return self.common_statements(column, other) + [
            "ALTER TYPE mood RENAME VALUE '1' TO 'x'; ALTER TYPE mood RENAME VALUE '2' TO '1';"
            "ALTER TYPE mood RENAME VALUE 'x' TO '2'",
            f"ALTER TYPE mood ADD VALUE '{new}'",
            f"CREATE TABLE {new} (LIKE t INCLUDING ALL EXCLUDING GENERATED); INSERT INTO {new} SELECT * FROM t"
            f" WHERE u % 4 > 0; UPDATE {new} SET {column} = NULL; DROP TABLE t; ALTER TABLE {new} RENAME TO t;"
            "GRANT SELECT ON t TO reader",
            f"ALTER TABLE t DETACH PARTITION low; UPDATE low SET {column} = NULL;"
            "ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (MINVALUE) TO (6)",
            "TRUNCATE low",
            "VACUUM FULL t",
            f"COMMENT ON COLUMN t.{column} IS 'x'; GRANT SELECT ({column}) ON t TO PUBLIC",
            publication.format(around.format("DROP TABLE t", "ADD TABLE t")),
            publication.format(around.format("SET (publish = insert)", f"SET (publish = {EVERY_CHANGE})")),
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()",
        ]


EVERY_CHANGE = "''insert, update, delete, truncate''"


class Mysql(Grammar):
    types = MYSQL_TYPES
    setup = "CREATE TABLE plain (n int) ENGINE = MyISAM;"
    list_columns = """SELECT column_name, column_type, extra LIKE '% GENERATED' FROM information_schema.columns
        WHERE table_schema = DATABASE() AND table_name = 't' ORDER BY ordinal_position"""
    partitioning = (
        "PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (6), PARTITION high VALUES LESS THAN MAXVALUE)"
    )

    def clause(self, column: str) -> str:
        type_name = self.chance.choice(self.types)
        place = self.chance.choice(["", "", "AFTER id", "FIRST"])
        retypes = [f"MODIFY {column} {type_name} {place}", f"MODIFY {column} {type_name} NOT NULL"]
        rest = [
            f"CHANGE {column} {self.name()} {type_name}",
            f"ADD {self.name()} bigint AS (u + 1) VIRTUAL",
            f"MODIFY {column} bigint AS (u % 5) STORED",
            f"MODIFY id {self.chance.choice(['bigint', 'varchar(20)', 'decimal(12,0)'])} NOT NULL",
            "MODIFY u bigint NOT NULL",
            "CONVERT TO CHARACTER SET latin1",
            self.chance.choice(["FORCE", "ENGINE = InnoDB", "COMMENT 'x'", "ALGORITHM = COPY"]),
        ]
        return self.chance.choice(retypes * 5 + rest + self.common_clauses(column, type_name))

    def others(self, column: str, other: str) -> list[str]:
        new = self.name()
        newest = "ORDER BY u DESC LIMIT 1"
        return self.common_statements(column, other) + [
            f"CREATE TABLE {new} LIKE t; INSERT INTO {new} SELECT * FROM t WHERE u % 4 > 0;"
            f"UPDATE {new} SET {column} = NULL; RENAME TABLE t TO old_{new}, {new} TO t",
            f"ALTER TABLE t RENAME TO {new}; CREATE TABLE IF NOT EXISTS t LIKE {new}",
            "ALTER TABLE t TRUNCATE PARTITION low",
            f"CREATE TABLE {new} LIKE t; ALTER TABLE {new} REMOVE PARTITIONING;"
            f"ALTER TABLE t EXCHANGE PARTITION low WITH TABLE {new}",
            "OPTIMIZE TABLE t",
            f"SET binlog_format = STATEMENT; UPDATE t SET {column} = NULL, u = u + 1 {newest}",
            f"BEGIN; UPDATE t SET u = u + 1 {newest}; SAVEPOINT s; DELETE FROM t ORDER BY u LIMIT 1;"
            "CREATE TEMPORARY TABLE IF NOT EXISTS scratch (n int); INSERT INTO plain VALUES (1); ROLLBACK TO s; COMMIT",
            "FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY",
        ]
