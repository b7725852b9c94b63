//! The value of `-s`: system calls as people type them.

use clap::builder::{PossibleValue, TypedValueParser};
use clap::error::{Error, ErrorKind};
use ptslice_kernel::syscall::Syscall;
use ptslice_text::suggestion;
use std::ffi::OsStr;

/// The `-s` flag. Flatten it into a command's arguments.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct SyscallArgs {
    /// System calls, by name or number, or `all`
    #[arg(short = 's', long = "syscall", value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = ChoiceParser, hide_possible_values = true)]
    syscalls: Vec<Choice>,
}

impl SyscallArgs {
    pub fn is_empty(&self) -> bool {
        self.syscalls.is_empty()
    }

    pub fn is_all(&self) -> bool {
        self.syscalls.iter().any(|choice| matches!(choice, Choice::All))
    }

    /// The calls that were named, each once and by number; `None` for `all` or without the flag.
    pub fn named(&self) -> Option<Vec<Syscall>> {
        let one = |choice: &Choice| if let Choice::One(call) = choice { Some(*call) } else { None };
        let mut calls: Vec<_> = self.syscalls.iter().map(one).collect::<Option<_>>()?;
        calls.sort();
        calls.dedup();
        Some(calls).filter(|calls| !calls.is_empty())
    }
}

#[derive(Clone, Copy, Debug)]
enum Choice {
    All,
    One(Syscall),
}

#[derive(Clone)]
struct ChoiceParser;

impl TypedValueParser for ChoiceParser {
    type Value = Choice;

    fn parse_ref(
        &self,
        command: &clap::Command,
        _: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Choice, Error> {
        let text = value.to_string_lossy().trim().to_ascii_lowercase();
        if text == "all" {
            return Ok(Choice::All);
        }
        Syscall::parse(&text).map(Choice::One).ok_or_else(|| {
            let mut advice = suggestion(text.trim_start_matches("sys_"), spellings());
            if advice.is_empty() {
                advice = "; `ptslice list` shows them".into();
            }
            let message = format!("there is no system call {text:?}{advice}\n");
            Error::raw(ErrorKind::InvalidValue, message).with_cmd(command)
        })
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(spellings().map(PossibleValue::new)))
    }
}

fn spellings() -> impl Iterator<Item = &'static str> {
    let other_names = Syscall::all().filter(|call| call.name != call.common_name).map(|c| c.name);
    Syscall::all().map(|call| call.common_name).chain(other_names).chain(["all"])
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;

    #[derive(Parser, Debug)]
    struct Line {
        #[command(flatten)]
        calls: SyscallArgs,
    }

    #[test]
    fn spellings_merge_and_typos_get_a_suggestion() {
        let parse = |value| Line::try_parse_from(["test", "-s", value]).map(|line| line.calls);
        let named = parse("UNAME,63,sys_newuname,read").unwrap().named().unwrap();
        assert_eq!(named.iter().map(|call| call.name).collect::<Vec<_>>(), ["read", "newuname"]);
        assert!(parse("read,all").is_ok_and(|calls| calls.is_all() && calls.named().is_none()));
        assert!(parse("opneat").unwrap_err().to_string().contains("did you mean openat?"));
    }
}
