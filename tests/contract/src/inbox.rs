use futures::TryStreamExt;
use tidemark_core::ports::FileInfo;

use crate::Adapters;

pub async fn files_list_in_the_order_of_their_bytes_from_any_name(adapters: &Adapters) {
    let names = ["50%25", "a b", "a+b", "a/x", "a0", "é"];
    for name in names.iter().rev() {
        adapters.drop_file(name, "").await;
    }
    let inbox = adapters.inbox().await;
    for (prefix, after, expected) in
        [("", None, &names[..]), ("", Some("a+b"), &names[3..]), ("a", Some("a b"), &names[2..5])]
    {
        let files: Vec<FileInfo> = inbox.list(prefix, after).try_collect().await.unwrap();
        assert_eq!(files.iter().map(|file| &file.name).collect::<Vec<_>>(), expected);
        assert_eq!(inbox.find(&files[0].name).await.unwrap().as_ref(), Some(&files[0]));
    }
    assert_eq!(inbox.find("a").await.unwrap(), None);
}

pub async fn a_file_that_has_changed_is_not_read_as_its_old_version(adapters: &Adapters) {
    adapters.drop_file("a.csv", "0123456789").await;
    let inbox = adapters.inbox().await;
    let old = inbox.find("a.csv").await.unwrap().unwrap();
    assert_eq!((old.bytes, inbox.read(&old, 2..5).await.unwrap().unwrap()), (10, "234".into()));
    adapters.drop_file("a.csv", "abcdefghijk").await;
    assert_eq!(inbox.read(&old, 2..5).await.unwrap(), None);
    assert_eq!(inbox.read(&FileInfo { name: "gone.csv".to_owned(), ..old }, 2..5).await.unwrap(), None);
}
