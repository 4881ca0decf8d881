use tidemark_core::ports::{CatalogColumn, CatalogTable, Partition, Zone};

use crate::Adapters;

fn table(generation: &str) -> CatalogTable {
    let column = |name: &str| CatalogColumn {
        name: name.to_owned(),
        hive_type: "bigint".to_owned(),
        ..CatalogColumn::default()
    };
    let parameters = [("generation".to_owned(), generation.to_owned())].into();
    CatalogTable {
        location: Some("s3://lake/raw/".to_owned()),
        columns: vec![CatalogColumn { comment: Some("The key".to_owned()), parameters, ..column("id") }],
        partition_keys: vec![column("batch")],
        parameters: [("generation".to_owned(), generation.to_owned())].into(),
    }
}

pub async fn a_table_is_created_once_and_reads_back(Adapters { ports, name, .. }: &Adapters) {
    assert_eq!(ports.catalog.get(Zone::Raw, name).await.unwrap(), None);
    assert!(ports.catalog.put(Zone::Raw, name, &table("first"), None).await.unwrap());
    assert!(!ports.catalog.put(Zone::Raw, name, &table("second"), None).await.unwrap());
    assert_eq!(ports.catalog.get(Zone::Raw, name).await.unwrap().unwrap().table, table("first"));
    assert_eq!(ports.catalog.get(Zone::Curated, name).await.unwrap(), None);
    for _ in 0..2 {
        ports.catalog.remove(Zone::Raw, name).await.unwrap();
    }
    assert_eq!(ports.catalog.get(Zone::Raw, name).await.unwrap(), None);
}

pub async fn a_stale_version_is_refused(Adapters { ports, name, .. }: &Adapters) {
    let catalog = &ports.catalog;
    let zone = Zone::Curated;
    assert!(!catalog.put(zone, name, &table("first"), Some("0")).await.unwrap());
    catalog.put(zone, name, &table("first"), None).await.unwrap();
    let version = catalog.get(zone, name).await.unwrap().unwrap().version;
    assert!(catalog.put(zone, name, &table("second"), Some(&version)).await.unwrap());
    assert!(!catalog.put(zone, name, &table("third"), Some(&version)).await.unwrap());
    assert_eq!(catalog.get(zone, name).await.unwrap().unwrap().table, table("second"));
}

/// More than Glue takes in one request.
pub async fn partitions_can_be_added_and_removed_twice(Adapters { ports, name, .. }: &Adapters) {
    let partition = |n: u32| Partition {
        value: n.to_string(),
        location: format!("s3://lake/raw/{n}/"),
        columns: table("").columns,
    };
    ports.catalog.put(Zone::Raw, name, &table("first"), None).await.unwrap();
    for count in [0, 3, 130] {
        let outcome = ports.catalog.add_partitions(name, &(0..count).map(partition).collect::<Vec<_>>()).await;
        assert!(outcome.is_ok(), "{outcome:?}");
    }
    for table in [name, name, "absent"] {
        let outcome = ports.catalog.remove_partition(table, "2").await;
        assert!(outcome.is_ok(), "{outcome:?}");
    }
}
