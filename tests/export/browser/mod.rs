//! The page and the flame graph, used in Chromium.

pub mod chromium;
mod page;
pub mod page_data;

use crate::case::Case;
use crate::consumers::number;
use chromium::Chromium;

#[test]
#[ignore = "needs chromium"]
fn the_flame_graph_zooms_and_searches() {
    let case = Case::fixture("openat", &[]);
    let mut browser = Chromium::shared();
    browser.open(&case.export("a.svg", &[]), "");
    let seen = browser.evaluate(
        "const groups = [...document.querySelectorAll('g')];
        const click = (target) => target.dispatchEvent(new MouseEvent('click', { bubbles: true }));
        const frame = groups.find((group) => group.textContent.startsWith('link_path_walk'));
        const width = () => frame.querySelector('svg').getAttribute('width');
        const widths = [width(), (click(frame), width()), (click(groups[0]), width())];
        window.prompt = () => 'link_path_walk';
        click(document.querySelector('#search'));
        widths.map(parseFloat)",
    );
    let walk = case.list("functions").iter().find(|row| row["name"] == "link_path_walk").unwrap();
    let share = walk["inclusive"].as_f64().unwrap() * 100.0 / case.instructions() as f64;
    for (index, expected) in [share, 100.0, share].into_iter().enumerate() {
        assert!((seen[index].as_f64().unwrap() - expected).abs() < 0.001, "{seen}");
    }
    assert_eq!(number(browser.text("#search").split(' ').nth(1).unwrap()), walk["inclusive"]);
}
