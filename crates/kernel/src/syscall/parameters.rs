//! The parameters of the x86-64 system calls, and their arguments as strace spells them.
//!
//! The table has a line for each call: its name, then its parameters. `*name` is a pointer and
//! `$name` a string. Any other is an `int`, unless `:unsigned` or `:long` follows. After `=` comes
//! the set of constants that it holds, or `hex`, `mode` or `ipc_get`.

use super::constants::{Constants, Style, format_bits, format_mode, format_number};
use std::collections::HashMap;
use std::sync::LazyLock;

static CALLS: LazyLock<HashMap<&str, Vec<Parameter>>> = LazyLock::new(|| {
    let lines = include_str!("parameters.txt").lines().filter(|line| !line.starts_with('#'));
    let call = |line: &'static str| {
        let mut words = line.split(' ');
        Some((words.next()?, words.map(Parameter::parse).collect()))
    };
    lines.filter_map(call).collect()
});

/// An argument whose constants depend on an earlier one.
struct Dependent {
    calls: &'static [&'static str],
    position: usize,
    /// The position of the earlier one.
    key: usize,
    /// Its name, and the set that follows from it.
    cases: &'static [(&'static str, &'static str)],
}

const DEPENDENTS: [Dependent; 6] = [
    Dependent {
        calls: &["fcntl"],
        position: 2,
        key: 1,
        cases: &[
            ("F_SETFD", "cloexec"),
            ("F_SETFL", "open"),
            ("F_SETSIG", "signal"),
            ("F_SETLEASE", "lease"),
            ("F_ADD_SEALS", "seals"),
        ],
    },
    Dependent {
        calls: &["getsockopt", "setsockopt"],
        position: 2,
        key: 1,
        cases: &[
            ("SOL_SOCKET", "socket_option"),
            ("SOL_IP", "ip_option"),
            ("SOL_IPV6", "ipv6_option"),
            ("SOL_TCP", "tcp_option"),
        ],
    },
    Dependent {
        calls: &["socket", "socketpair"],
        position: 2,
        key: 0,
        cases: &[
            ("AF_INET", "ip_protocol"),
            ("AF_INET6", "ip_protocol"),
            ("AF_NETLINK", "netlink_protocol"),
        ],
    },
    Dependent {
        calls: &["prctl"],
        position: 1,
        key: 0,
        cases: &[
            ("PR_SET_PDEATHSIG", "signal"),
            ("PR_CAPBSET_READ", "capability"),
            ("PR_CAPBSET_DROP", "capability"),
            ("PR_CAP_AMBIENT", "ambient"),
        ],
    },
    Dependent {
        calls: &["prctl"],
        position: 2,
        key: 1,
        cases: &[
            ("PR_CAP_AMBIENT_IS_SET", "capability"),
            ("PR_CAP_AMBIENT_RAISE", "capability"),
            ("PR_CAP_AMBIENT_LOWER", "capability"),
        ],
    },
    Dependent { calls: &["ptrace"], position: 3, key: 0, cases: &[("PTRACE_CONT", "signal")] },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Width {
    Int,
    Unsigned,
    Long,
    Pointer,
    String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub name: &'static str,
    width: Width,
    set: Option<&'static str>,
}

impl Parameter {
    fn parse(word: &'static str) -> Self {
        let (word, set) = word.split_once('=').map_or((word, None), |(it, set)| (it, Some(set)));
        let (name, width) = match word.split_once(':') {
            Some((name, "long")) => (name, Width::Long),
            Some((name, _)) => (name, Width::Unsigned),
            None if word.starts_with('*') => (&word[1..], Width::Pointer),
            None if word.starts_with('$') => (&word[1..], Width::String),
            None => (word, Width::Int),
        };
        Self { name, width, set }
    }

    /// Whether it points to text that ends with a NUL.
    pub fn is_string(&self) -> bool {
        self.width == Width::String
    }

    /// Registers are recorded whole, and an int's upper half means nothing.
    fn bits(&self, register: u64) -> u64 {
        match self.width {
            Width::Int | Width::Unsigned => (register as u32).into(),
            _ => register,
        }
    }

    fn format(&self, register: u64) -> String {
        let bits = self.bits(register);
        let number = if self.width == Width::Int { (bits as i32).into() } else { bits as i64 };
        let plain = || match self.width {
            Width::Int if self.set.is_none() => number.to_string(),
            _ => format_number(number),
        };
        match (self.width, self.set) {
            (Width::Pointer | Width::String, _) if bits == 0 => "NULL".into(),
            (Width::Pointer | Width::String, _) | (_, Some("hex")) => format_bits(bits),
            (_, Some("mode")) => format_mode(bits & 0xffff),
            (_, Some("ipc_get")) if bits > 0o777 && bits & 0o777 != 0 => {
                format!("{}|{}", self.format(bits & !0o777), format_mode(bits & 0o777))
            }
            (_, Some("ipc_get")) if bits <= 0o777 => format_mode(bits),
            _ => match self.set.and_then(Constants::of_syscalls) {
                Some(set) if set.style == Style::Flags => {
                    set.format(bits).unwrap_or_else(|| format_bits(bits))
                }
                Some(set) if self.set == Some("ioctl") => {
                    set.format(bits).unwrap_or_else(|| format_bits(bits))
                }
                Some(set) => set.format(number as u64).unwrap_or_else(plain),
                None => plain(),
            },
        }
    }
}

/// Of a call as its tracepoints spell it; `None` if it is unknown.
pub fn parameters(call: &str) -> Option<&'static [Parameter]> {
    CALLS.get(call).map(Vec::as_slice)
}

/// The parameter at a position, with the constants that the other arguments give it.
fn parameter_in(call: &str, position: usize, all: &[u64]) -> Option<Parameter> {
    let mut parameter = *parameters(call)?.get(position)?;
    let is_it = |it: &&Dependent| it.position == position && it.calls.contains(&call);
    if let Some(Dependent { key, cases, .. }) = DEPENDENTS.iter().find(is_it)
        && let Some(&value) = all.get(*key)
    {
        let key = format_argument(call, *key, all, value);
        parameter.set = cases.iter().find(|case| case.0 == key).map(|case| case.1);
    }
    Some(parameter)
}

/// `value` as the argument at a position reads. `all` are the call's arguments.
pub fn format_argument(call: &str, position: usize, all: &[u64], value: u64) -> String {
    match parameter_in(call, position, all) {
        Some(parameter) => parameter.format(value),
        None => format_number(value as i64),
    }
}

/// The same for the bits of it that are tested.
pub fn format_mask(call: &str, position: usize, all: &[u64], mask: u64) -> String {
    let Some(parameter) = parameter_in(call, position, all) else { return format_bits(mask) };
    let mask = parameter.bits(mask);
    match parameter.set {
        Some("mode") => format_mode(mask),
        set => {
            let named = set.and_then(Constants::of_syscalls).and_then(|set| set.format_mask(mask));
            named.unwrap_or_else(|| format_bits(mask))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syscall::Syscall;

    fn spelled(call: &str, all: &[u64]) -> String {
        let each = all.iter().enumerate().map(|(at, &value)| format_argument(call, at, all, value));
        each.collect::<Vec<_>>().join(", ")
    }

    /// The expected text is strace's for the same numbers.
    #[test]
    fn arguments_read_as_in_strace() {
        assert_eq!(
            spelled("openat", &[0xffff_ff9c, 0x5000, 0o1101, 0o666]),
            "AT_FDCWD, 0x5000, O_WRONLY|O_CREAT|O_TRUNC, 0666"
        );
        assert_eq!(
            spelled("mmap", &[0, 8192, 3, 0x22, 0xffff_ffff, 0]),
            "NULL, 8192, PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0"
        );
        assert_eq!(spelled("fcntl", &[3, 1033, 8]), "3, F_ADD_SEALS, F_SEAL_WRITE");
        assert_eq!(spelled("fcntl", &[3, 0, 8]), "3, F_DUPFD, 8");
        assert_eq!(
            spelled("socket", &[16, 0x80003, 0]),
            "AF_NETLINK, SOCK_RAW|SOCK_CLOEXEC, NETLINK_ROUTE"
        );
        assert_eq!(spelled("kill", &[0xdead_0000_ffff_fffb, 9]), "-5, SIGKILL");
        assert_eq!(spelled("msgget", &[0x1234, 0o1600]), "0x1234, IPC_CREAT|0600");
        assert_eq!(
            spelled("prctl", &[47, 2, 10]),
            "PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_BIND_SERVICE"
        );
    }

    #[test]
    fn the_tables_name_only_what_exists() {
        let sets = CALLS.values().flatten().filter_map(|parameter| parameter.set);
        let dependent = DEPENDENTS.iter().flat_map(|it| it.cases).map(|case| case.1);
        for set in sets.chain(dependent).filter(|set| !matches!(*set, "hex" | "mode")) {
            assert!(Constants::of_syscalls(set).is_some(), "{set}");
        }
        let known = Syscall::all().filter(|call| parameters(call.name).is_some()).count();
        assert!(known > 350, "{known}");
    }
}
