//! The registers at every moment, stored as their changes.

use super::Moment;
use crate::values::Registers;

#[derive(Default)]
pub struct RegisterHistory {
    general: [Changes; 16],
    gs_base: Changes,
}

/// Two lists, since a pair would be padded.
#[derive(Default)]
struct Changes {
    moments: Vec<Moment>,
    values: Vec<u64>,
}

impl RegisterHistory {
    /// Moments must come in order.
    pub fn note(&mut self, moment: Moment, registers: &Registers) {
        for (changes, &value) in self.general.iter_mut().zip(&registers.general) {
            changes.note(moment, value);
        }
        self.gs_base.note(moment, registers.gs_base);
    }

    pub fn at(&self, moment: Moment) -> Registers {
        Registers {
            general: self.general.each_ref().map(|changes| changes.at(moment)),
            gs_base: self.gs_base.at(moment),
        }
    }
}

impl Changes {
    fn note(&mut self, moment: Moment, value: u64) {
        if self.values.last() != Some(&value) {
            self.moments.push(moment);
            self.values.push(value);
        }
    }

    fn at(&self, moment: Moment) -> u64 {
        self.values[self.moments.partition_point(|&changed| changed <= moment) - 1]
    }
}
