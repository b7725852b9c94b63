//! Turns a user's condition into the kernel's filter language, which it mostly is already.
//!
//! The kernel would accept some conditions and never match them, so those are mended or refused.

use anyhow::{Context, Result, bail, ensure};
use ptslice_perf::tracepoint::{Field, Format};
use ptslice_text::{parse_number, suggestion};

/// What the kernel offers on every event, and whether it is a string.
const GENERIC: [(&str, &str, bool); 3] =
    [("comm", "COMM", true), ("cpu", "CPU", false), ("tid", "common_pid", false)];
const OPERATORS: [&str; 9] = ["==", "!=", "<=", ">=", "<", ">", "~", "&", "="];

pub fn translate(condition: &str, format: &Format) -> Result<String> {
    let mut rest = condition.trim();
    let mut filter = String::new();
    let mut depth = 0;
    loop {
        while let Some(after) = rest.strip_prefix(['(', '!']) {
            depth += i32::from(rest.starts_with('('));
            filter += &rest[..1];
            rest = after.trim_start();
        }
        filter += &comparison(&mut rest, format)?;
        while let Some(after) = rest.strip_prefix(')')
            && depth > 0
        {
            depth -= 1;
            filter.push(')');
            rest = after.trim_start();
        }
        match rest.split_at_checked(2) {
            Some((joint @ ("&&" | "||"), after)) => {
                filter += &format!(" {joint} ");
                rest = after.trim_start();
            }
            _ if !rest.is_empty() => bail!("expected && or || before `{rest}`"),
            _ if depth > 0 => bail!("a parenthesis is not closed"),
            _ => return Ok(filter),
        }
    }
}

/// Consumes `FIELD OPERATOR VALUE`.
fn comparison(rest: &mut &str, format: &Format) -> Result<String> {
    let name = take_word(rest);
    ensure!(!name.is_empty(), "expected a field's name before `{rest}`");
    let operator = OPERATORS.into_iter().find(|operator| rest.starts_with(operator));
    let operator = operator.with_context(|| format!("expected a comparison after `{name}`"))?;
    *rest = rest[operator.len()..].trim_start();
    let operator = if operator == "=" { "==" } else { operator };
    let value = take_value(rest)?;
    let field = find(name, format);
    let (name, is_string) = match (field, GENERIC.iter().find(|generic| generic.0 == name)) {
        (Some(field), _) => (field.name.as_str(), field.c_type.contains("char") && is_text(field)),
        (None, Some(&(_, name, is_string))) => (name, is_string),
        (None, None) => bail!(unknown_field(name, format)),
    };
    let is_syscall = format.field("__syscall_nr").is_some();
    let is_pointer = field.is_some_and(|field| field.c_type.contains('*'));
    let magnitude = number(value.strip_prefix('-').unwrap_or(value));
    if is_string && !(is_pointer && magnitude.is_some()) {
        ensure!(["==", "!=", "~"].contains(&operator), "strings take ==, != and ~");
        let value =
            if value.starts_with(['"', '\'']) { value.into() } else { format!("\"{value}\"") };
        let space = if is_syscall && is_pointer { ".ustring" } else { "" };
        return Ok(format!("{name}{space} {operator} {value}"));
    }
    ensure!(!is_string, "the kernel compares `{name}` as a string: put the value in quotes");
    ensure!(!field.is_some_and(|f| f.is_array), "the kernel can't compare the array `{name}`");
    let magnitude =
        magnitude.with_context(|| format!("`{name}` is a number, and {value} is not"))?;
    ensure!(operator != "~", "~ is for strings, and `{name}` is a number");
    let negative = value.starts_with('-');
    if field.is_none_or(|field| field.signed) {
        return Ok(format!("{name} {operator} {}{magnitude}", if negative { "-" } else { "" }));
    }
    // A call's `int` arrives in a 64-bit register, with or without its sign extended.
    let (wide, narrow) = (magnitude.wrapping_neg(), (magnitude as u32).wrapping_neg());
    Ok(match operator {
        "==" if negative => format!("({name} == {wide:#x} || {name} == {narrow:#x})"),
        "!=" if negative => format!("({name} != {wide:#x} && {name} != {narrow:#x})"),
        _ if negative || magnitude == 0 && ["<", ">="].contains(&operator) => bail!(
            "the kernel compares `{name}` without a sign: use == or != with a negative number, \
             or `{name} & 0x80000000`"
        ),
        _ => format!("{name} {operator} {magnitude}"),
    })
}

fn is_text(field: &Field) -> bool {
    field.is_array || field.c_type.contains('[') || field.c_type.matches('*').count() == 1
}

/// By name, or by position as `arg1`.
fn find<'a>(name: &str, format: &'a Format) -> Option<&'a Field> {
    if let Some(field) = format.field(name) {
        return Some(field);
    }
    // The raw tracepoint has all arguments in one array, which no filter can test.
    if format.field("args").is_some() {
        return None;
    }
    let position = name.strip_prefix("arg")?.parse::<usize>().ok()?.checked_sub(1)?;
    format.arguments().nth(position)
}

fn unknown_field(name: &str, format: &Format) -> String {
    let generic = GENERIC.iter().map(|generic| generic.0);
    let known: Vec<_> =
        format.arguments().map(|field| field.name.as_str()).chain(generic).collect();
    let advice = match name {
        "ret" => "; a window opens before its result is known".into(),
        _ if format.field("args").is_some() => {
            "; arguments have names only for 64-bit calls that -s names, on a kernel with \
             CONFIG_FTRACE_SYSCALLS"
                .into()
        }
        _ => suggestion(name, &known),
    };
    format!("there is no field `{name}`, only {}{advice}", known.join(", "))
}

/// As C writes them, so that a mode can be octal.
fn number(text: &str) -> Option<u64> {
    match text.strip_prefix('0') {
        Some(octal) if octal.starts_with(char::is_numeric) => u64::from_str_radix(octal, 8).ok(),
        _ => parse_number(text),
    }
}

fn take_word<'a>(rest: &mut &'a str) -> &'a str {
    take(rest, rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_'))
}

fn take_value<'a>(rest: &mut &'a str) -> Result<&'a str> {
    let end = match rest.chars().next() {
        Some(quote @ ('"' | '\'')) => {
            Some(rest[1..].find(quote).context("a quote is not closed")? + 2)
        }
        _ => rest.find(|c: char| c.is_whitespace() || "()&|\"'".contains(c)),
    };
    Some(take(rest, end)).filter(|value| !value.is_empty()).context("a value is missing")
}

fn take<'a>(rest: &mut &'a str, end: Option<usize>) -> &'a str {
    let (taken, after) = rest.split_at(end.unwrap_or(rest.len()));
    *rest = after.trim_start();
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn openat(condition: &str) -> Result<String> {
        let format = "name: sys_enter_openat\nID: 1\n\
            \tfield:int __syscall_nr;\toffset:8;\tsize:4;\tsigned:1;\n\
            \tfield:int dfd;\toffset:16;\tsize:8;\tsigned:0;\n\
            \tfield:const char * filename;\toffset:24;\tsize:8;\tsigned:0;\n\
            \tfield:int flags;\toffset:32;\tsize:8;\tsigned:0;\n";
        translate(condition, &Format::parse(format).unwrap())
    }

    #[test]
    fn conditions_become_what_the_kernel_matches() {
        for (condition, filter) in [
            ("dfd=3&&!(arg3 & 0100)", "dfd == 3 && !(flags & 64)"),
            ("dfd == -100", "(dfd == 0xffffffffffffff9c || dfd == 0xffffff9c)"),
            ("filename ~ '/a) b*' || comm == sh", "filename.ustring ~ '/a) b*' || COMM == \"sh\""),
            ("tid != 0x10", "common_pid != 16"),
        ] {
            assert_eq!(openat(condition).unwrap(), filter);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (condition, message) in [
            ("flgas == 1", "did you mean flags?"),
            ("dfd < 0", "without a sign"),
            ("flags == O_RDWR", "is a number"),
            ("ret == 0", "before its result"),
            ("(dfd == 1", "not closed"),
            ("dfd == 1) || (dfd == 2", "expected && or ||"),
            ("dfd == 1 é", "expected && or ||"),
            ("filename == \"a", "not closed"),
            ("dfd", "expected a comparison"),
            ("", "expected a field"),
        ] {
            let error = openat(condition).unwrap_err().to_string();
            assert!(error.contains(message), "{condition}: {error}");
        }
    }
}
