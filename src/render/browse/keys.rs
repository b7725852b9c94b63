//! What each key does. The help is made from the same tables.

use super::styled::{self, Lines};
use crate::render::terminal::{HEADING, NAME};
use crossterm::event::KeyCode::{self, *};
use ptslice_analysis::browse::find::Direction::{self, Backward, Forward};
use ptslice_analysis::show::flow::Detail;

#[derive(Clone, Copy)]
pub enum Action {
    Move(Motion),
    Search,
    Match(Direction),
    Warnings,
    Help,
    Back,
    Quit,
    Choose,
    Filter,
    SamePath,
    Sort,
    Mark,
    Expand,
    Collapse,
    ExpandAll,
    CollapseAll,
    Caller,
    LongestChild,
    Sibling(Direction),
    Neighbour(Direction),
    Show(Detail),
    Values,
    Focus(Direction),
    Zoom,
    Why,
    Difference,
    Report,
}

#[derive(Clone, Copy)]
pub enum Motion {
    Row(Direction),
    Page(Direction),
    Sideways(Direction),
    First,
    Last,
}

pub struct Binding(&'static [KeyCode], Action, &'static str);

/// The keys of one screen.
pub struct Keys {
    title: &'static str,
    /// The few that the last line names.
    pub hints: &'static [(&'static str, &'static str)],
    bindings: &'static [Binding],
}

const EVERYWHERE: &[Binding] = &[
    Binding(&[Down, Char('j')], Action::Move(Motion::Row(Forward)), "a row down"),
    Binding(&[Up, Char('k')], Action::Move(Motion::Row(Backward)), "a row up"),
    Binding(&[PageDown, Char(' ')], Action::Move(Motion::Page(Forward)), "a page down"),
    Binding(&[PageUp], Action::Move(Motion::Page(Backward)), "a page up"),
    Binding(&[Home, Char('g')], Action::Move(Motion::First), "the first row"),
    Binding(&[End, Char('G')], Action::Move(Motion::Last), "the last row"),
    Binding(&[Char('.')], Action::Move(Motion::Sideways(Forward)), "scroll to the right"),
    Binding(&[Char(',')], Action::Move(Motion::Sideways(Backward)), "scroll to the left"),
    Binding(&[Char('/')], Action::Search, "search for a window, or in a call for a function"),
    Binding(&[Char('n'), Char('>')], Action::Match(Forward), "the next match"),
    Binding(&[Char('N'), Char('<')], Action::Match(Backward), "the match before"),
    Binding(&[Char('!')], Action::Warnings, "the warnings"),
    Binding(&[Char('?'), Char('h'), F(1)], Action::Help, "these keys"),
    Binding(&[Esc, Backspace], Action::Back, "back"),
    Binding(&[Char('q')], Action::Quit, "quit"),
];

pub const LIST: Keys = Keys {
    title: "In the list of windows",
    hints: &[("?", "keys"), ("Enter", "open"), ("f", "filter"), ("s", "sort"), ("m", "compare")],
    bindings: &[
        Binding(&[Enter, Right], Action::Choose, "open the window, beside the marked one if any"),
        Binding(
            &[Char('f')],
            Action::Filter,
            "keep the windows that match some words; Esc undoes it",
        ),
        Binding(&[Char('p')], Action::SamePath, "only the windows on this one's path"),
        Binding(&[Char('s')], Action::Sort, "sort by id, own instructions, time or rarity"),
        Binding(&[Char('m')], Action::Mark, "mark the window, to compare others with it"),
    ],
};

pub const CALL: Keys = Keys {
    title: "In a call",
    hints: &[
        ("?", "keys"),
        ("Enter", "fold"),
        ("Tab", "pane"),
        ("/", "search"),
        ("w", "why"),
        ("Esc", "list"),
    ],
    bindings: &[
        Binding(&[Enter], Action::Choose, "fold or unfold; in the code, go into a call"),
        Binding(&[Right, Char('e')], Action::Expand, "unfold a function, or spell out a repeat"),
        Binding(&[Left, Char('c')], Action::Collapse, "fold a function, or go to its caller"),
        Binding(&[Char('E')], Action::ExpandAll, "unfold all below"),
        Binding(&[Char('C')], Action::CollapseAll, "fold all below, repeats too"),
        Binding(&[Char('u')], Action::Caller, "up to the caller"),
        Binding(&[Char('l')], Action::LongestChild, "down to the longest callee"),
        Binding(&[Char('J')], Action::Sibling(Forward), "the caller's next call"),
        Binding(&[Char('K')], Action::Sibling(Backward), "the caller's call before"),
        Binding(&[Char('w')], Action::Why, "why it failed: jump to the deciding branch"),
        Binding(&[Char('d')], Action::Difference, "jump to two calls' first difference"),
        Binding(&[Char('r')], Action::Report, "the whole report: why for one call, diff for two"),
        Binding(&[Char('s')], Action::Show(Detail::Source), "show source lines"),
        Binding(&[Char('a')], Action::Show(Detail::Instructions), "show instructions"),
        Binding(&[Char('b')], Action::Show(Detail::Branches), "show branches"),
        Binding(&[Char('v')], Action::Values, "hide or show values"),
        Binding(&[Tab], Action::Focus(Forward), "the next pane"),
        Binding(&[BackTab], Action::Focus(Backward), "the pane before"),
        Binding(&[Char('z')], Action::Zoom, "only this pane, or all again"),
        Binding(&[Char(']')], Action::Neighbour(Forward), "the list's next window"),
        Binding(&[Char('[')], Action::Neighbour(Backward), "the list's window before"),
    ],
};

pub const TEXT: Keys =
    Keys { title: "", hints: &[("Esc", "back"), ("Space", "more")], bindings: &[] };

impl Keys {
    pub fn action(&self, key: KeyCode) -> Option<Action> {
        let mut all = self.bindings.iter().chain(EVERYWHERE);
        all.find(|Binding(keys, ..)| keys.contains(&key)).map(|Binding(_, action, _)| *action)
    }

    pub fn help(&self) -> Lines {
        let mut lines = Vec::new();
        for (title, bindings) in [(self.title, self.bindings), ("Everywhere", EVERYWHERE)] {
            lines.push(format!("{HEADING}{title}{HEADING:#}"));
            for Binding(keys, _, meaning) in bindings {
                let names: Vec<_> = keys.iter().map(KeyCode::to_string).collect();
                lines.push(format!("  {NAME}{:18}{NAME:#}{meaning}", names.join("  ")));
            }
            lines.push(String::new());
        }
        lines.iter().map(|text| styled::line(text)).collect()
    }
}
