//! `cost --json`.

use crate::render::json::{self, Rows};
use crate::render::objects::{self, Header};
use crate::render::place;
use anyhow::Result;
use ptslice_analysis::cost::{Amount, CallCost, Charge, Item, SharedLines, Statement, Totals, Use};
use ptslice_analysis::{Recording, Sources};
use ptslice_decoder::Window;
use serde::Serialize;
use serde_json::{Value, json};
use std::io::Write;

#[derive(Serialize)]
struct Object<'a, Windows> {
    #[serde(flatten)]
    header: Header,
    totals: Value,
    warnings: Vec<&'a String>,
    windows: Windows,
    calls: Vec<CallRow<'a>>,
    functions: Vec<FunctionRow<'a>>,
    places: Vec<Value>,
    shared_lines: Option<Vec<Value>>,
}

#[derive(Serialize)]
struct WindowRow<'a> {
    id: u64,
    name: &'a str,
    complete: bool,
    shape: Option<String>,
    cost: Totals,
}

#[derive(Serialize)]
struct CallRow<'a> {
    name: &'a str,
    count: u64,
    cost: Totals,
    min: Totals,
    max: Totals,
}

#[derive(Serialize)]
struct FunctionRow<'a> {
    call: &'a str,
    name: String,
    cost: Totals,
}

pub fn write_json<'a>(
    recording: &'a Recording,
    statement: &'a Statement,
    sources: &mut Sources<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let Statement { decoded, costs, calls, shared, warnings } = statement;
    let mut places = Vec::new();
    for call in calls {
        for (charge, amount) in Item::ALL.into_iter().flat_map(|item| call.sum.entries_of(item)) {
            let place =
                charge.site.map(|site| site.place(&recording.trace, sources)).transpose()?;
            let place = place.map(|place| place::to_json(&place, &charge.function.name));
            places.push(entry(call, charge, amount, place));
        }
    }
    let window_row = |window: &'a Window| WindowRow {
        id: window.id,
        name: &window.name,
        complete: window.is_complete(),
        shape: window.shape.map(objects::path_id),
        cost: costs.of_window(window.id),
    };
    let object = Object {
        header: objects::header(recording),
        totals: objects::totals(decoded),
        warnings: recording.warnings(&decoded.report).chain(warnings).collect(),
        windows: Rows {
            items: &decoded.windows,
            to_row: window_row,
            threads: recording.options.threads,
        },
        calls: calls.iter().map(call_row).collect(),
        functions: calls.iter().flat_map(function_rows).collect(),
        places,
        shared_lines: shared.as_ref().map(|shared| shared.iter().map(shared_row).collect()),
    };
    json::write_rows(&object, Header::KEYS, out)
}

fn call_row(call: &CallCost) -> CallRow<'_> {
    let CallCost { name, sum, least, most, .. } = call;
    CallRow { name, count: sum.calls, cost: sum.totals, min: *least, max: *most }
}

fn function_rows(call: &CallCost) -> impl Iterator<Item = FunctionRow<'_>> {
    let functions = call.sum.by_function().into_iter();
    functions.map(|(name, cost)| FunctionRow { call: &call.name, name, cost })
}

fn shared_row(lines: &SharedLines) -> Value {
    let [write, other] = [&lines.write, &lines.other].map(|one: &Use| {
        json!({
            "cpu": one.cpu,
            "access": if one.is_write { "write" } else { "read" },
            "function": one.function.name,
            "module": one.function.module,
            "address": one.site.map(|site| format!("{:#x}", site.address)),
            "object": one.contents.fields.as_deref(),
            "holder": one.contents.holder.as_deref(),
        })
    });
    json!({"count": lines.count, "written": write, "touched": other})
}

fn entry(call: &CallCost, charge: &Charge, amount: &Amount, place: Option<Value>) -> Value {
    let mut entry = json!({
        "call": *call.name,
        "item": charge.item.key(),
        "kind": charge.kind,
        "count": amount.count,
        "function": charge.function.name,
        "module": charge.function.module,
        "object": charge.object.as_deref(),
        "holder": charge.holder.as_deref(),
        "place": place,
    });
    if charge.item == Item::IrqsOff {
        entry["instructions"] = amount.instructions.into();
        entry["longest"] = amount.longest.into();
    }
    entry
}
