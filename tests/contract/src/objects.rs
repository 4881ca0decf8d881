use bytes::Bytes;
use futures::future::join_all;
use tidemark_core::ErrorKind;

use crate::Adapters;

pub async fn an_object_reads_back_whole_and_by_range(Adapters { ports, name, .. }: &Adapters) {
    let objects = &ports.objects;
    let key = format!("{name}/day=1/q1 sales+é%25.csv");
    assert_eq!(objects.get(&key).await.unwrap(), None);
    assert_eq!(objects.get_range(&key, 0..1).await.unwrap_err().kind(), ErrorKind::Stopped);
    objects.put(&key, "old".into()).await.unwrap();
    objects.put(&key, "0123456789".into()).await.unwrap();
    assert_eq!(objects.get(&key).await.unwrap().unwrap(), "0123456789");
    assert_eq!(objects.get_range(&key, 2..5).await.unwrap(), "234");
    assert_eq!(objects.key_of(&objects.url(&key)).unwrap(), key);
    assert!(objects.key_of(&objects.url("../elsewhere")).is_err());
    for _ in 0..2 {
        objects.delete(&key).await.unwrap();
    }
    assert_eq!(objects.get(&key).await.unwrap(), None);
}

pub async fn only_one_of_several_new_puts_wins(Adapters { ports, name, .. }: &Adapters) {
    let key = format!("{name}/manifest.json");
    let replies = join_all((0..6).map(|writer| ports.objects.put_new(&key, Bytes::from(vec![writer])))).await;
    let winners: Vec<u8> = (0..6).filter(|writer| *replies[*writer as usize].as_ref().unwrap()).collect();
    assert_eq!(ports.objects.get(&key).await.unwrap().unwrap(), winners);
}

pub async fn an_upload_appears_only_when_it_is_finished(Adapters { ports, name, .. }: &Adapters) {
    // The larger takes three parts on S3.
    for (megabytes, finish) in [(0, true), (2, true), (20, true), (20, false)] {
        let key = format!("{name}/{megabytes}-{finish}");
        let chunks: Vec<Vec<u8>> = (0..megabytes).map(|byte| vec![byte; 1 << 20]).collect();
        let mut upload = ports.objects.upload(&key).await.unwrap();
        for chunk in &chunks {
            upload.write(chunk.clone().into()).await.unwrap();
        }
        assert!(!ports.objects.list(name).await.unwrap().contains(&key));
        if finish {
            upload.finish().await.unwrap();
        } else {
            drop(upload);
        }
        assert!(ports.objects.get(&key).await.unwrap() == finish.then(|| chunks.concat().into()), "{key}");
    }
}

pub async fn a_listing_is_sorted_and_stays_in_its_folder(Adapters { ports, name, .. }: &Adapters) {
    for key in ["t/b", "t/a/x", "t2/c"] {
        ports.objects.put(&format!("{name}/{key}"), Bytes::new()).await.unwrap();
    }
    let listed = ports.objects.list(&format!("{name}/t")).await.unwrap();
    assert_eq!(listed, [format!("{name}/t/a/x"), format!("{name}/t/b")]);
    assert!(ports.objects.list(&format!("{name}/none")).await.unwrap().is_empty());
    assert_eq!(ports.objects.list_folders(name).await.unwrap(), ["t", "t2"]);
    assert_eq!(ports.objects.list_folders(&format!("{name}/t")).await.unwrap(), ["a"]);
    assert!(ports.objects.list_folders(&format!("{name}/none")).await.unwrap().is_empty());
    let (_, written) = ports.objects.list_dated(name).await.unwrap().remove(0);
    assert_eq!((ports.clock.now() - written).num_hours(), 0);
}
