//! What goes into a MySQL table's fingerprint.

use mysql_async::Conn;
use tidemark_core::Result;
use tidemark_core::fingerprint::{ColumnFacts, TableFacts};

use super::connect::texts_if_allowed;
use super::dialect::literal;

/// `width` is the catalog's length or precision. `rest` is whatever else must stay the same.
pub fn column_facts(place: usize, source_type: &str, width: &str, rest: &str) -> ColumnFacts {
    let (family, details) = source_type.split_once(['(', ' ']).unwrap_or((source_type, ""));
    let is_unsigned = source_type.contains("unsigned");
    let mut labels = Vec::new();
    let kind = match family {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => format!("int {is_unsigned}"),
        "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => "text".to_owned(),
        "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => "blob".to_owned(),
        "decimal" => format!("decimal {}", details.split_once(',').map_or("", |(_, scale)| scale)),
        "datetime" | "timestamp" => family.to_owned(),
        "enum" | "set" => {
            labels = details.trim_end_matches("')").split("','").map(str::to_owned).collect();
            family.to_owned()
        }
        _ => source_type.to_owned(),
    };
    ColumnFacts {
        kind: format!("{kind} {rest}"),
        place,
        width: width.parse().unwrap_or(0),
        labels,
        ..ColumnFacts::default()
    }
}

/// InnoDB gives a table, or a partition, a new id whenever it is swapped, emptied or rebuilt. Reading that takes PROCESS.
pub async fn add_identity(conn: &mut Conn, database: &str, table: &str, facts: &mut TableFacts) -> Result<()> {
    let view = if conn.server_version().0 >= 10 { "innodb_sys_tables" } else { "innodb_tables" };
    let name = literal(&format!("{database}/{table}"));
    let sql = format!(
        "SELECT table_id, name = {name} FROM information_schema.{view} WHERE SUBSTRING_INDEX(name, '#', 1) = {name} ORDER BY 1"
    );
    for [id, is_whole] in texts_if_allowed(conn, &sql).await?.unwrap_or_default() {
        if is_whole == "1" { facts.identity = id } else { facts.partitions.push(id) }
    }
    Ok(())
}
