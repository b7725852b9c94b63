//! The names of the kernel's own flags and states.
//!
//! A set comes from an enum in the kernel's types if it has one. Otherwise it comes from a table of
//! macros, and only for the versions in which that holds.

use super::table::Table;
use ptslice_kernel::syscall::constants::{Constant, Constants, Style, sections};
use rustc_hash::FxHashMap;

/// What an enum's values are.
#[derive(Clone, Copy)]
enum Numbering {
    Values,
    Flags,
    /// The numbers of bits.
    Bits,
    /// The same, and the flag's name has the second prefix for the first, and no `_BIT`.
    Renamed(&'static str, &'static str),
}

/// Each set, with one of its enumerators.
const ENUMS: [(&str, &str, Numbering); 11] = [
    ("dentry", "DCACHE_OP_HASH", Numbering::Flags),
    ("gfp", "___GFP_DMA_BIT", Numbering::Renamed("___GFP_", "__GFP_")),
    ("inode_state", "I_FREEING", Numbering::Flags),
    ("io_kiocb", "REQ_F_FIXED_FILE_BIT", Numbering::Renamed("REQ_F_", "REQ_F_")),
    ("io_uring_op", "IORING_OP_NOP", Numbering::Values),
    ("mount_tree", "T_SHARED", Numbering::Flags),
    ("net_device", "IFF_UP", Numbering::Flags),
    ("sock", "SOCK_DEAD", Numbering::Bits),
    ("sock_state", "TCP_ESTABLISHED", Numbering::Values),
    ("vfsmount", "MNT_NOSUID", Numbering::Flags),
    ("vma", "VMA_READ_BIT", Numbering::Renamed("VMA_", "VM_")),
];

const GFP_KERNEL: [&str; 4] =
    ["__GFP_DIRECT_RECLAIM", "__GFP_KSWAPD_RECLAIM", "__GFP_IO", "__GFP_FS"];

#[derive(Default)]
pub(super) struct Flags(FxHashMap<&'static str, Constants>);

impl Flags {
    /// `release` is as `uname -r` gives it.
    pub fn new(table: &Table, release: Option<&str>) -> Self {
        let mut sets = macros_of(release.and_then(version));
        for (name, enumerator, numbering) in ENUMS {
            sets.extend(from_enum(table, enumerator, numbering).map(|set| (name, set)));
        }
        if let Some(gfp) = sets.get_mut("gfp") {
            let parts = gfp.all.iter().filter(|flag| GFP_KERNEL.contains(&&*flag.name));
            let whole = parts.fold(0, |bits, flag| bits | flag.value);
            gfp.all.insert(0, Constant::new("GFP_KERNEL", whole, Style::Flags));
        }
        if let Some(dentry) = sets.get_mut("dentry") {
            add_dentry_types(table, dentry);
        }
        let capabilities = Constants::of_syscalls("capability").map(Constants::as_bits);
        sets.extend(capabilities.map(|set| ("capabilities", set)));
        Self(sets)
    }

    /// One of the kernel's sets, or else one of the system calls'.
    pub fn get(&self, name: &str) -> Option<&Constants> {
        self.0.get(name).or_else(|| Constants::of_syscalls(name))
    }
}

/// Three bits of a dentry's flags are a number, which is its type.
fn add_dentry_types(table: &Table, set: &mut Constants) {
    const FIELD: &str = "DCACHE_ENTRY_TYPE";
    let enumerators = table.enum_with(FIELD).map_or(&[][..], |found| &found.enumerators);
    let Some(&(_, mask)) = enumerators.iter().find(|(name, _)| &**name == FIELD) else { return };
    set.all.retain(|flag| flag.value & mask as u64 == 0);
    for (name, value) in enumerators.iter().filter(|(name, _)| name.ends_with("_TYPE")) {
        set.all.push(Constant {
            name: name.to_string().into(),
            value: *value as u64,
            mask: mask as u64,
        });
    }
}

/// `(6, 12)` for `6.12.48+deb13-amd64`.
fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn macros_of(running: Option<(u32, u32)>) -> FxHashMap<&'static str, Constants> {
    let holds = |versions: &str| {
        let (first, last) = versions.split_once('-').unwrap_or_default();
        running.is_some() && (version(first)..=version(last)).contains(&running)
    };
    let mut sets = FxHashMap::default();
    for section in sections(include_str!("flags.txt")).filter(|it| it.remark.is_none_or(holds)) {
        let set =
            sets.entry(section.name).or_insert(Constants { style: Style::Flags, all: Vec::new() });
        set.all.extend(section.constants.all);
        set.all.sort_by_key(|flag| flag.value);
    }
    sets
}

fn from_enum(table: &Table, enumerator: &str, numbering: Numbering) -> Option<Constants> {
    let style = if matches!(numbering, Numbering::Flags) { Style::Flags } else { Style::Values };
    let constant = |name: &str, value: u64| {
        let name = match numbering {
            Numbering::Flags if !value.is_power_of_two() => return None,
            Numbering::Renamed(old, new) => {
                format!("{new}{}", name.strip_prefix(old)?.strip_suffix("_BIT")?)
            }
            _ => name.into(),
        };
        Some(Constant::new(name, value, style))
    };
    let enumerators = table.enum_with(enumerator)?.enumerators.iter();
    let all = enumerators.filter_map(|(name, value)| constant(name, *value as u64)).collect();
    Some(match numbering {
        Numbering::Values | Numbering::Flags => Constants { style, all },
        Numbering::Bits | Numbering::Renamed(..) => Constants { style, all }.as_bits(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// LOOKUP_RCU was 0x40 up to 6.12 and is 0x100 in 7.3.
    #[test]
    fn a_macro_is_named_only_in_the_versions_where_it_was_checked() {
        let format = |release, set, value| {
            Flags::new(&Table::default(), release).get(set).and_then(|set| set.format(value))
        };
        assert_eq!(
            format(Some("6.6.8-arch1"), "lookup", 0x41).unwrap(),
            "LOOKUP_FOLLOW|LOOKUP_RCU"
        );
        assert_eq!(
            format(Some("7.3.8+deb13"), "lookup", 0x101).unwrap(),
            "LOOKUP_FOLLOW|LOOKUP_RCU"
        );
        assert_eq!(format(Some("6.15.0"), "lookup", 0x41).unwrap(), "LOOKUP_FOLLOW|0x40");
        for unchecked in [None, Some("5.15.0"), Some("7.4.0"), Some("mine")] {
            assert_eq!(format(unchecked, "fmode", 0x5).unwrap(), "FMODE_READ|0x4");
        }
    }
}
