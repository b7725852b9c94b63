//! The data in the page holds the numbers of `decode --json` and `cost --json`, for every window.

use crate::case::{Case, Counts, sum_by_name};
use base64::Engine;
use serde_json::Value;

fn unpack(page: &str) -> Value {
    let text = page.split(r#"<script id="data" type="text/plain">"#).nth(1).unwrap();
    let gzip = base64::prelude::BASE64_STANDARD.decode(text.split('<').next().unwrap()).unwrap();
    serde_json::from_reader(flate2::read::GzDecoder::new(&gzip[..])).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn at<'a>(values: &'a Value, index: &Value) -> &'a Value {
    &values[index.as_u64().unwrap() as usize]
}

/// The self instructions below some roots, by the names of their functions.
fn counts<'a>(trees: &'a Value, mut todo: Vec<&'a Value>) -> Counts {
    let mut all = Vec::new();
    while let Some(index) = todo.pop() {
        let subtree = at(&trees["subtrees"], index);
        let name = at(&trees["frames"], &subtree[0])["name"].as_str().unwrap();
        all.push((name.split(' ').next().unwrap(), subtree[2].as_u64().unwrap()));
        todo.extend(list(&subtree[4]));
    }
    sum_by_name(all)
}

pub fn check(case: &Case) {
    let data = unpack(&case.text("html", &[]));
    for key in ["windows", "shapes", "paths", "functions"] {
        assert_eq!(list(&data[key]).len(), case.list(key).len(), "{key}");
    }
    let (trees, windows) = (&data["trees"], list(&data["windows"]));
    assert!(windows.iter().all(|row| row["details"].is_object()));
    let counted: Vec<_> = windows.iter().filter(|row| row["isCounted"] == true).collect();
    let roots = counted.iter().map(|row| &row["details"]["tree"]);
    assert_eq!(counts(trees, roots.collect()), case.functions());
    assert_eq!(counts(trees, vec![&trees["profile"]]), case.functions());

    let (ledgers, priced) = (&data["ledgers"], case.ask("cost", &[]));
    for row in counted {
        let window = list(&priced["windows"]).iter().find(|one| one["id"] == row["id"]).unwrap();
        let totals = &at(&ledgers["distinct"], &row["details"]["ledger"])["totals"];
        for (item, total) in list(&ledgers["items"]).iter().zip(list(totals)) {
            assert_eq!(*total, window["cost"][item["key"].as_str().unwrap()], "{item} of {row}");
        }
    }
}

#[test]
fn windows_that_did_the_same_share_their_tree() {
    let case = Case::fixture("migrate", &[]);
    let data = unpack(&case.text("html", &[]));
    let subtrees: Vec<_> = list(&data["trees"]["subtrees"]).iter().map(Value::to_string).collect();
    assert_eq!(subtrees.iter().collect::<std::collections::BTreeSet<_>>().len(), subtrees.len());
    check(&case);
}
