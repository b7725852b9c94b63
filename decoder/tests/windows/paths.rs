//! A path's id follows the own decisions and nothing else.

use crate::scenario::{Mode, Scenario};
use ptslice_decoder::{Branch, Options, Search, Trace};

fn paths(s: &Scenario) -> Vec<u64> {
    s.check().windows.iter().map(|window| window.path.unwrap()).collect()
}

fn read(s: &mut Scenario, decision: bool, disturbance: impl FnOnce(&mut Scenario)) {
    s.syscall("read", |s| {
        s.work(2);
        disturbance(s);
        s.work(2);
        s.branch(decision);
    });
}

#[test]
fn interrupts_faults_and_psbs_do_not_change_a_path() {
    let mut s = Scenario::new(Mode::Paused);
    read(&mut s, true, |_| {});
    read(&mut s, true, Scenario::timer_tick);
    read(&mut s, true, |s| s.page_fault(|s| s.branch(true)));
    read(&mut s, true, |s| s.page_fault(|s| s.branch(false)));
    read(&mut s, true, Scenario::psb);
    let paths = paths(&s);
    assert_eq!(paths, [paths[0]; 5]);
}

#[test]
fn one_decision_changes_a_path_of_the_same_length() {
    let mut s = Scenario::new(Mode::Paused);
    read(&mut s, true, |_| {});
    read(&mut s, false, |_| {});
    let paths = paths(&s);
    assert_ne!(paths[0], paths[1]);
}

#[test]
fn the_target_of_an_indirect_call_is_a_decision() {
    for enter in [Scenario::enter_indirectly, Scenario::enter_by_retpoline] {
        let mut s = Scenario::new(Mode::Paused);
        for target in ["pipe_read", "tty_read", "pipe_read"] {
            s.syscall("read", |s| {
                enter(s, target);
                s.ret();
            });
        }
        let paths = paths(&s);
        assert_eq!((paths[0] == paths[1], paths[0] == paths[2]), (false, true));
    }
}

#[test]
fn a_fixup_is_a_decision() {
    let mut s = Scenario::new(Mode::Paused);
    for is_bad_address in [false, true] {
        s.syscall("read", |s| {
            s.work(1);
            s.interrupt(ptslice_decoder::Class::Fault, "asm_exc_page_fault", |s| {
                if is_bad_address {
                    s.fix_up();
                }
            });
        });
    }
    let paths = paths(&s);
    assert_ne!(paths[0], paths[1]);
}

#[test]
fn kaslr_and_the_way_of_recording_do_not_change_a_path() {
    let mut plain = Scenario::new(Mode::Paused);
    let mut moved = Scenario::with_text_at(Mode::CpuWide, 0xffff_ffff_9a60_0000);
    read(&mut plain, true, |_| {});
    read(&mut moved, true, |_| {});
    assert_eq!(paths(&plain), paths(&moved));
}

#[test]
fn where_two_paths_part_is_at_hand_until_a_patch_empties_the_caches() {
    for is_patched in [false, true] {
        let mut s = Scenario::new(Mode::Paused);
        for decision in [true, false, true] {
            read(&mut s, decision, |_| {});
        }
        if is_patched {
            s.poke("__x64_sys_read");
        }
        read(&mut s, true, |_| {});
        let (directory, options) = (s.save(), Options::default());
        let trace = Trace::open(directory.path(), &Search::default()).unwrap();
        assert_eq!(trace.decode(&options, &mut Vec::new()).unwrap().totals.complete, 4);

        let decisions = trace.branches_from_difference([1, 2], usize::MAX, &options).map(|both| {
            both.map(|steps| {
                steps.blocks().find(|block| block.branch == Branch::Conditional).unwrap().taken
            })
        });
        assert_eq!(decisions, if is_patched { None } else { Some([true, false]) });
    }
}
