//! What every store must do. Each check takes any store.

use super::{Sqlite, Store};
use crate::gate::floor::Mark;

async fn keeps_the_higher_floor(store: &dyn Store) {
    let at = |epoch: u64| Mark { floor: Some(epoch.try_into().unwrap()), ..Mark::default() };
    for late in [at(42), at(41)] {
        let written = store.change_mark("org-b", Box::new(move |stored| stored.join(late))).await.unwrap();
        assert_eq!(written, at(42));
    }
    assert_eq!(store.marks(Some("org-b")).await.unwrap(), [("org-b".to_owned(), at(42))]);
}

#[tokio::test]
async fn a_late_write_of_a_lower_floor_leaves_the_higher_one_in_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    keeps_the_higher_floor(&Sqlite::open(&folder.path().join("state.db"), "org-a").unwrap()).await;
}
