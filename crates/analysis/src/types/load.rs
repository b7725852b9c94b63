//! Finding a recording's types: its own BTF, or else the kernel's debug information.

use super::btf;
use super::dwarf::{self, Definitions};
use super::kernel::Types;
use super::symbols::Symbols;
use super::table::Table;
use crate::Sources;
use crate::threads::side_by_side;
use anyhow::Result;
use ptslice_decoder::values::{self, CORE_BTF};
use ptslice_decoder::{Location, Trace, View};
use std::collections::BTreeMap;

const NO_TYPES: &str = "the kernel's types are unknown, so no argument or member is named; \
    build it with CONFIG_DEBUG_INFO_BTF, or name its debug information with --vmlinux";

impl Types {
    /// From the recording's BTF, or else from the DWARF that `sources` finds. What is damaged or
    /// missing is left out, with a warning. It fails only if the vmlinux that the user named is unfit.
    pub fn of(trace: &Trace, sources: Option<&mut Sources<'_>>) -> Result<Self> {
        let (mut table, mut warnings) = (Table::default(), Vec::new());
        let ((), symbols) = side_by_side(
            || read_btf(trace, &mut table, &mut warnings),
            || Symbols::parse(values::kallsyms(trace)),
        );
        if table.is_empty()
            && let Some(sources) = sources
        {
            read_dwarf(&code_of_each(trace, &symbols), sources, &mut table, &mut warnings)?;
        }
        if table.is_empty() {
            warnings.push(NO_TYPES.into());
        }
        let mut types = Self::new(table, symbols, trace.origin().kernel.as_deref());
        types.warnings = warnings;
        Ok(types)
    }
}

fn owner(module: Option<&str>) -> String {
    module.map_or("the kernel".into(), |name| format!("the module {name}"))
}

fn read_btf(trace: &Trace, table: &mut Table, warnings: &mut Vec<String>) {
    let mut refuse = |module, error: anyhow::Error| {
        let owner = owner(module);
        warnings.push(format!("the recording's BTF of {owner} is damaged: {error}; record again"));
    };
    let Some((_, core)) = values::btf(trace).find(|&(name, _)| name == CORE_BTF) else { return };
    let base = match btf::read_kernel(table, core) {
        Ok(base) => base,
        Err(error) => return refuse(None, error),
    };
    for (name, bytes) in values::btf(trace).filter(|&(name, _)| name != CORE_BTF) {
        if let Err(error) = btf::read_module(table, name, bytes, &base) {
            refuse(Some(name), error);
        }
    }
}

/// A place in the core kernel and in each module, by which their debug information is found.
fn code_of_each<'a>(trace: &Trace, symbols: &'a Symbols) -> BTreeMap<Option<&'a str>, Location> {
    let mut places = BTreeMap::new();
    for symbol in symbols.get(0..symbols.len()) {
        let module = symbol.module.as_deref();
        if !places.contains_key(&module)
            && symbols.address_of(&symbol.name).is_some()
            && let Some(location) = trace.locate(View::default(), symbol.address)
        {
            places.insert(module, location);
        }
    }
    places
}

fn read_dwarf(
    places: &BTreeMap<Option<&str>, Location>,
    sources: &mut Sources<'_>,
    table: &mut Table,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let mut definitions = Definitions::default();
    for (&module, location) in places {
        let Some(found) = sources.dwarf(location)? else { continue };
        match dwarf::read(table, &mut definitions, &found) {
            Ok(declarations) => table.declare(module, declarations),
            Err(error) => warnings
                .push(format!("the debug information of {} is damaged: {error}", owner(module))),
        }
    }
    Ok(())
}
