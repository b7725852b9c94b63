//! BTF and DWARF, whole and damaged.

use super::Compiled;
use crate::types::member::{Members, Query};
use crate::types::symbols::Symbols;
use crate::types::table::{Table, TypeId};
use crate::types::{Meaning, Passed, Types, btf, layout};
use iced_x86::Register;

/// Its `main` prints which bits each member takes.
const SAMPLE: &str = r#"
    typedef struct { int counter; } atomic_t;
    typedef unsigned short umode_t, __be16;
    enum state { BROKEN = -1, IDLE, BUSY = 7 };
    enum wish { RED = 1, GREEN = 2, BLUE = 4 };
    struct list_head { struct list_head *next, *prev; };
    struct limit { long soft, hard; };
    struct wide { long a, b, c; };
    struct thing {
        char tag; unsigned low:3, middle:9; int high:5;
        atomic_t users; enum state state; enum wish wish; umode_t mode; __be16 port;
        struct limit limits[4];
        struct list_head list;
        union { struct { unsigned hash, len; }; unsigned long hash_len; };
        union { struct limit __alias; struct limit alias; };
        union { struct thing *parent; char *link; };
        struct { short x, y; } corner;
        _Bool is_done; const char *name;
    } thing;
    struct wide spread(struct limit two, struct wide many, char c, struct thing *t, int d, long e) {}
    int printf(const char *, ...);
    #define SHOW(member) __builtin_memset(&thing, 0, sizeof thing); thing.member = -1; show(#member)
    void show(const char *name) {
        int first = -1, last = 0;
        for (int bit = 0; bit < 8 * sizeof thing; bit++)
            if (((char *)&thing)[bit / 8] >> bit % 8 & 1) last = bit, first = first < 0 ? bit : first;
        printf("%s %d %d\n", name, first, last + 1);
    }
    int main(void) {
        SHOW(tag); SHOW(low); SHOW(middle); SHOW(high); SHOW(users.counter); SHOW(state);
        SHOW(limits[2].hard); SHOW(list.prev); SHOW(len); SHOW(hash_len); SHOW(alias.hard);
        SHOW(link); SHOW(corner.y); SHOW(name);
    }
"#;

/// What `main` shows, with the name and the path that each should get.
const NAMES: [(&str, &str); 14] = [
    ("thing.tag", ".tag"),
    ("thing.low", ".low"),
    ("thing.middle", ".middle"),
    ("thing.high", ".high"),
    ("thing.users", ".users"),
    ("thing.state", ".state"),
    ("limit.hard", ".limits[2].hard"),
    ("thing.list", ".list.prev"),
    ("thing.len", ".len"),
    ("thing.hash_len", ".hash_len"),
    ("limit.hard", ".alias.hard"),
    ("thing.parent|link", ".parent|link"),
    ("thing.corner.y", ".corner.y"),
    ("thing.name", ".name"),
];

fn with_symbols(table: Table) -> Types {
    Types::new(table, Symbols::parse(b"1000 T spread\n2000 T printf\n"), None)
}

fn in_each_format(check: impl Fn(&Types, &str)) {
    let from_btf = Compiled::new(SAMPLE, "-gbtf -c").table_from_btf();
    let [old, new] = ["-gdwarf-4", "-gdwarf-5"].map(|flag| Compiled::new(SAMPLE, flag));
    for table in [from_btf, old.table_from_dwarf(), new.table_from_dwarf()] {
        check(&with_symbols(table), &new.output());
    }
}

#[test]
fn members_lie_where_the_program_finds_them() {
    in_each_format(|types, shown| {
        let thing = types.struct_named("thing").unwrap();
        assert_eq!(shown.lines().count(), NAMES.len());
        for (line, (name, path)) in shown.lines().zip(NAMES) {
            let words: Vec<_> = line.split(' ').collect();
            let [first, end] = [1, 2].map(|index| words[index].parse::<u64>().unwrap());
            let query = Query { bits: first..end, mask: u64::MAX, part: None };
            let found = Members::at(&types.table, thing, query).unwrap();
            let (holder, member) = found.holder_and_member();
            assert_eq!((&*format!("{holder}.{member}"), &*found.path()), (name, path));
            if !["low", "middle", "high", "limits[2].hard"].contains(&words[0]) {
                let placed = types.member("thing", words[0]).unwrap();
                assert_eq!((placed.offset * 8, placed.size * 8), (first, end - first), "{line}");
            }
        }
    });
}

#[test]
fn numbers_and_parameters_read_as_declared() {
    in_each_format(|types, _| {
        let format = |member, value: i64| {
            let meaning = Meaning::of_type(types.member("thing", member).unwrap().type_id);
            types.format(&meaning, value as u64)
        };
        assert_eq!([-1, 7, 3].map(|it| format("state", it)), ["BROKEN", "BUSY", "3"]);
        assert_eq!(format("wish", 5), "RED|BLUE");
        assert_eq!(format("users", 0x1234_ffff_fffe), "-2");
        assert_eq!(format("mode", 0o40755), "S_IFDIR|0755");
        assert_eq!(format("port", 0x5000), "htons(80)");
        assert_eq!(format("is_done", 0x100), "false");
        assert_eq!([0, -2].map(|it| format("parent", it)), ["NULL", "ERR_PTR(-ENOENT)"]);
        assert_eq!(types.spell(types.member("thing", "name").unwrap().type_id), "const char *");

        // The result's address takes RDI, `two` takes RSI and RDX, and `many` 24 bytes of stack.
        let passed: Vec<_> =
            types.signature(0x1000).unwrap().parameters.iter().map(|it| it.passed).collect();
        let [c, t, d] = [Register::RCX, Register::R8, Register::R9].map(Passed::Register);
        assert_eq!(passed, [Passed::Wide, Passed::Wide, c, t, d, Passed::Stack(32)]);
    });
}

/// BTF from its words and its strings.
fn written(words: &[u32], strings: &str) -> Vec<u8> {
    let size = 4 * words.len() as u32;
    let header = [0x1_eb9f, 24, 0, size, size, strings.len() as u32];
    header.iter().chain(words).flat_map(|word| word.to_le_bytes()).chain(strings.bytes()).collect()
}

#[test]
fn each_modules_ids_and_strings_go_on_from_the_kernels() {
    let (int, pointer, one_member) = (1 << 24, 2 << 24, 4 << 24 | 1);
    let kernel = written(&[1, int, 4, 1 << 24 | 32], "\0int\0");
    let mut table = Table::default();
    let base = btf::read_kernel(&mut table, &kernel).unwrap();
    // Type 2 is a struct whose member, named by the kernel's string, is type 3: a pointer to it.
    for name in ["one", "two"] {
        let module = written(&[5, one_member, 8, 1, 3, 0, 0, pointer, 2], &format!("{name}\0"));
        btf::read_module(&mut table, name, &module, &base).unwrap();
    }
    let types = with_symbols(table);
    let spelled = |name| types.spell(types.member(name, "int").unwrap().type_id);
    assert_eq!(["one", "two"].map(spelled), ["struct one *", "struct two *"]);
}

fn ask_everything(table: Table) {
    let ids = (0..table.next_id().0).map(TypeId);
    let types = with_symbols(table);
    for id in ids {
        types.spell(id);
        types.format(&Meaning::of_type(id), u64::MAX);
        types.format_mask(&Meaning::of_type(id), 5);
        layout::extent(&types.table, id);
        layout::member(&types.table, id, "len");
        for offset in [0, 1, 40, 112] {
            layout::fit(&types.table, id, offset, id);
            if let Some(found) = Members::at(&types.table, id, Query::whole(offset, 8)) {
                found.holder_and_member();
                found.path();
                found.base_and_path();
            }
        }
    }
    types.signature(0x1000);
}

#[test]
fn damaged_btf_is_refused_or_harmless() {
    let whole = Compiled::new(SAMPLE, "-gbtf -c").section(".BTF");
    let refusal = |bytes: &[u8]| {
        let mut table = Table::default();
        let error = btf::read_kernel(&mut table, bytes).err().map(|error| error.to_string());
        assert_eq!(error.is_some(), table.is_empty());
        ask_everything(table);
        error
    };
    assert_eq!(refusal(&whole[..whole.len() - 1]).unwrap(), "it is cut short");
    assert_eq!(refusal(b"\x7fELF").unwrap(), "it does not start like BTF of version 1");
    assert_eq!(
        refusal(&written(&[0, 2 << 24, 9], "\0")).unwrap(),
        "it refers to a type that it lacks"
    );
    // A typedef of itself, an array of itself, and a union that holds itself twice.
    let cycles = [0, 8 << 24, 1, 0, 3 << 24, 0, 2, 0, 2, 0, 5 << 24 | 2, 8, 0, 3, 0, 0, 3, 0];
    assert_eq!(refusal(&written(&cycles, "\0")), None);

    let mut random = fastrand::Rng::with_seed(1);
    let damaged = (0..400).filter_map(|_| {
        let mut bytes = whole.clone();
        for _ in 0..3 {
            let values = [random.u8(..), random.u8(..40), 0xff];
            bytes[random.usize(..whole.len())] = values[random.usize(..3)];
        }
        refusal(&bytes)
    });
    assert!((100..380).contains(&damaged.count()));
}
