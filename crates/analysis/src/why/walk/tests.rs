use super::arithmetic::Operator;
use super::cell::Cell;
use super::machine::{Data, Fact, Machine, Value};
use super::{Observer, Walk};
use crate::code::instruction_at;
use iced_x86::{ConditionCode, Register};
use ptslice_decoder::View;
use ptslice_decoder::pack::variants;
use std::collections::BTreeSet;

const START: u64 = 0x40_0000;

/// What the ways return in EAX.
#[derive(Default)]
struct Results(BTreeSet<String>);

impl Observer for Results {
    fn arrives(&mut self, _: u64, _: &Machine) -> bool {
        false
    }

    fn returns(&mut self, machine: &Machine) {
        self.0.insert(match machine.cell(Cell::register(Register::EAX)).unwrap() {
            Value::Known(value) => (value as i32).to_string(),
            Value::Data(data) => format!("{:?}", data.fact),
        });
    }

    fn is_done(&self) -> bool {
        false
    }
}

/// Of a function whose registers all hold data at first.
fn results(code: &[u8]) -> Vec<String> {
    let (trace, view) = (variants::raw(&[], code, START), View::default());
    let data = |number| Data {
        id: !(number as u64),
        hint: Some(0x1000 * number as u64),
        fact: Fact::Nothing,
    };
    let machine = Machine::new(std::array::from_fn(|number| Value::Data(data(number))), Vec::new());
    let (first, mut results) = (instruction_at(&trace, view, START), Results::default());
    assert!(Walk::new(&trace, view, &[], &mut results).from(&first, machine, false));
    results.0.into_iter().collect()
}

#[test]
fn a_test_of_a_constant_has_one_way_and_a_test_of_data_has_two() {
    // mov $-22,%eax; test %eax,%eax; js 1f; xor %eax,%eax; 1: ret
    assert_eq!(results(b"\xb8\xea\xff\xff\xff\x85\xc0\x78\x02\x31\xc0\xc3"), ["-22"]);
    // The same with test %edi,%edi.
    assert_eq!(results(b"\xb8\xea\xff\xff\xff\x85\xff\x78\x02\x31\xc0\xc3"), ["-22", "0"]);
}

#[test]
fn a_way_that_brings_a_zero_does_not_hide_one_that_brings_data() {
    // test %edi,%edi; je 1f; xor %eax,%eax; 1: ret
    assert_eq!(results(b"\x85\xff\x74\x02\x31\xc0\xc3"), ["0", "Nothing"]);
}

#[test]
fn flag_arithmetic_goes_both_ways() {
    // cmp $1,%edi; sbb %eax,%eax; and $-13,%eax; ret
    assert_eq!(results(b"\x83\xff\x01\x19\xc0\x83\xe0\xf3\xc3"), ["-13", "0"]);
}

#[test]
fn a_callees_status_is_a_failure_once_it_is_tested() {
    // call .+5; mov %eax,%ebx; test %eax,%eax; jne 1f; mov $1,%ebx; 1: mov %ebx,%eax; ret
    let code = b"\xe8\0\0\0\0\x89\xc3\x85\xc0\x75\x05\xbb\x01\0\0\0\x89\xd8\xc3";
    assert_eq!(results(code), ["1", "Failure"]);
}

#[test]
fn an_error_on_the_stack_outlasts_a_call_that_gets_no_pointer_to_it() {
    // movl $-16,8(%rsp); CODE; call .+5; mov 8(%rsp),%eax; ret
    let around = |code: &[u8]| {
        [b"\xc7\x44\x24\x08\xf0\xff\xff\xff", code, b"\xe8\0\0\0\0\x8b\x44\x24\x08\xc3"].concat()
    };
    assert_eq!(results(&around(b"")), ["-16"]);
    // lea 8(%rsp),%rdi
    assert_eq!(results(&around(b"\x48\x8d\x7c\x24\x08")), ["Nothing"]);
}

#[test]
fn a_long_counted_loop_is_left() {
    // xor %ecx,%ecx; 1: inc %ecx; cmp $1000000,%ecx; jne 1b; xor %eax,%eax; ret
    assert_eq!(results(b"\x31\xc9\xff\xc1\x81\xf9\x40\x42\x0f\0\x75\xf6\x31\xc0\xc3"), ["0"]);
}

#[test]
fn conditions_agree_with_rusts_arithmetic() {
    use ConditionCode::{a, ae, b, be, e, g, ge, l, le, ne, no, o, s};
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let (x, y) = (random.u8(..), random.u8(..));
        let (signed_x, signed_y) = (x as i8, y as i8);
        // The bytes above the operands must not matter.
        let (left, right) =
            (random.u64(..) << 8 | u64::from(x), random.u64(..) << 8 | u64::from(y));
        let expected = [
            (Operator::Subtract, e, x == y),
            (Operator::Subtract, ne, x != y),
            (Operator::Subtract, b, x < y),
            (Operator::Subtract, be, x <= y),
            (Operator::Subtract, a, x > y),
            (Operator::Subtract, ae, x >= y),
            (Operator::Subtract, l, signed_x < signed_y),
            (Operator::Subtract, le, signed_x <= signed_y),
            (Operator::Subtract, g, signed_x > signed_y),
            (Operator::Subtract, ge, signed_x >= signed_y),
            (Operator::Subtract, o, signed_x.checked_sub(signed_y).is_none()),
            (Operator::Add, b, x.checked_add(y).is_none()),
            (Operator::Add, no, signed_x.checked_add(signed_y).is_some()),
            (Operator::Add, s, signed_x.wrapping_add(signed_y) < 0),
            (Operator::And, le, signed_x & signed_y <= 0),
            (Operator::Negate, b, x != 0),
        ];
        for (operator, condition, holds) in expected {
            assert_eq!(
                operator.meets(condition, left, right, 1),
                Some(holds),
                "{x} {operator:?} {y}: {condition:?}"
            );
        }
    }
}
