//! Directories. The input is a document, which is read in both formats.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::wire::directory::{Directory, DirectoryFormat};

/// An accepted directory grants exactly what its text grants, and lists no name twice.
pub fn check(input: &[u8]) {
    let formats = [(DirectoryFormat::Federation, "capabilities", "name"), (DirectoryFormat::AgentCard, "skills", "id")];
    for (format, list, key) in formats {
        let (Ok(directory), Some(tree)) = (Directory::parse(input, format), super::tree(input)) else { continue };
        let (mut listed, mut granted) = (BTreeSet::new(), BTreeSet::new());
        for entry in tree[list].as_array().expect("an accepted document has its list") {
            let name = entry[key].as_str().expect("an accepted entry has a name");
            let is_valid = (1..=128).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic());
            assert!(!is_valid || listed.insert(name), "{name:?} is listed twice");
            let is_card = format == DirectoryFormat::AgentCard;
            if is_valid && (is_card || entry["status"] == "granted") {
                granted.insert(name);
                let epoch = if is_card { &Value::Null } else { &entry["policy_epoch"] };
                assert_eq!(directory.grant(name), Some(&serde_json::from_value(epoch.clone()).unwrap()));
            }
        }
        assert_eq!(directory.capabilities().map(|name| &**name).collect::<BTreeSet<_>>(), granted);
    }
}
