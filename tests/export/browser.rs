//! The page and the flame graph, used in Chromium.

use crate::case::Case;
use crate::consumers::{browse, number};
use serde_json::{Value, json};

fn count(value: &Value) -> u64 {
    number(value.as_str().unwrap())
}

#[test]
#[ignore = "needs chromium"]
fn the_page_sorts_filters_and_zooms() {
    let case = Case::fixture("openat", &[]);
    let script = "
        const ids = () => texts('#windows td:first-child').map(Number);
        const top = () => texts('#tree > details > summary span');
        const seen = { ids: ids(), top: top(), paths: texts('#paths td:nth-child(3)'), remarks: texts('#remarks li') };
        click(every('#windows th').find((cell) => cell.textContent === 'own'));
        seen.sorted = texts('#windows td:nth-child(5)');
        click(every('#histogram button').at(-1));
        seen.longest = texts('#windows td:nth-child(5)');
        click(every('#clear')[0]);
        every('#filter')[0].value = 'enoent';
        every('#filter')[0].dispatchEvent(new Event('input'));
        seen.failed = ids().sort();
        click(every('#windows td:first-child').find((cell) => cell.textContent === '2'));
        seen.second = top()[0];
        const walk = () => every('#flame div').find((frame) => frame.textContent === 'link_path_walk');
        seen.widths = [walk().style.width, (click(walk()), walk().style.width)];
        seen.zoomed = top()[3];
        return seen;";
    let seen = browse(&case.export("a.html", &[]), script);
    let windows = case.list("windows");
    let of = |window: &Value, class: &str| window["instructions"][class].as_u64().unwrap();
    let counts = |key: &str| seen[key].as_array().unwrap().iter().map(count).collect::<Vec<_>>();
    let mut own: Vec<_> = windows.iter().map(|window| of(window, "own")).collect();
    own.sort_by(|a, b| b.cmp(a));

    assert_eq!(seen["ids"], json!([1, 2, 3, 4]));
    assert_eq!(count(&seen["top"][0]), case.instructions());
    assert_eq!(seen["top"][3], "__x64_sys_openat");
    assert_eq!(counts("paths").iter().sum::<u64>(), 4);
    assert!(seen["remarks"].to_string().contains("emulated"));
    assert_eq!(counts("sorted"), own);
    assert!(counts("longest")[0] == own[0] && counts("longest").len() < 4);
    assert_eq!(seen["failed"], json!([2, 4]));
    assert_eq!(count(&seen["second"]), of(&windows[1], "own") + of(&windows[1], "fault"));
    assert!(seen["widths"][0] != "100%" && seen["widths"][1] == "100%");
    assert_eq!(seen["zoomed"], "link_path_walk");
}

#[test]
#[ignore = "needs chromium"]
fn the_page_says_whose_tree_it_lacks() {
    let script = "click(every('#windows td')[0]); return { said: texts('#scope, #remarks li') };";
    let case = Case::fixture("uname", &[]);
    let seen = browse(&case.export("a.html", &["--detail", "0"]), script);
    let said = seen["said"].to_string();
    assert!(said.contains("raise --detail") && said.contains("ptslice show -w 1"), "{said}");
}

#[test]
#[ignore = "needs chromium"]
fn the_flame_graph_zooms_and_searches() {
    let case = Case::fixture("openat", &[]);
    let script = "
        const frame = every('g').find((group) => group.textContent.startsWith('link_path_walk'));
        const width = () => frame.querySelector('svg').getAttribute('width');
        const widths = [width(), (click(frame), width()), (click(every('g')[0]), width())];
        window.prompt = () => 'link_path_walk';
        click(every('#search')[0]);
        return { widths: widths.map(parseFloat), found: texts('#search')[0].split(' ')[1] };";
    let seen = browse(&case.export("a.svg", &[]), script);
    let walk = case.list("functions").iter().find(|row| row["name"] == "link_path_walk").unwrap();
    let share = walk["inclusive"].as_f64().unwrap() * 100.0 / case.instructions() as f64;
    for (index, expected) in [share, 100.0, share].into_iter().enumerate() {
        assert!((seen["widths"][index].as_f64().unwrap() - expected).abs() < 0.001, "{seen}");
    }
    assert_eq!(count(&seen["found"]), walk["inclusive"]);
}
