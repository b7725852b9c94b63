//! Numbers the functions and accounts of both recordings, so that their profiles agree.
//!
//! Several threads share it, so the order of the numbers is one of chance.

use super::code::{Code, FamilyId, Traits};
use crate::cost::{Account, Charge, Item};
use ptslice_decoder::Function;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(super) type AccountId = usize;

pub(super) struct Register {
    pub code: Code,
    pub accounts: Vec<Account>,
    /// The ledger's.
    pub doubts: BTreeSet<String>,
    account_ids: FxHashMap<Account, AccountId>,
}

impl Register {
    pub fn new(code: Code) -> Self {
        let (accounts, doubts, account_ids) = Default::default();
        Self { code, accounts, doubts, account_ids }
    }

    fn id_of(&mut self, account: Account) -> AccountId {
        *self.account_ids.entry(account).or_insert_with_key(|account| {
            self.accounts.push(account.clone());
            self.accounts.len() - 1
        })
    }
}

/// What one thread has learned from the register.
pub(super) struct Excerpt<'a> {
    register: &'a Mutex<Register>,
    /// Each keeps its function, so that no other gets that address.
    families: FxHashMap<*const Function, (Arc<Function>, FamilyId, Traits)>,
    accounts: FxHashMap<(*const Function, Item, Option<Arc<str>>), AccountId>,
}

impl<'a> Excerpt<'a> {
    pub fn new(register: &'a Mutex<Register>) -> Self {
        Self { register, families: FxHashMap::default(), accounts: FxHashMap::default() }
    }

    pub fn register(&self) -> MutexGuard<'a, Register> {
        self.register.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn family_of(&mut self, function: &Arc<Function>) -> (FamilyId, Traits) {
        if let Some(&(_, id, traits)) = self.families.get(&Arc::as_ptr(function)) {
            return (id, traits);
        }
        let code = &mut self.register().code;
        let id = code.id_of(function);
        let traits = code.families[id].traits;
        self.families.insert(Arc::as_ptr(function), (function.clone(), id, traits));
        (id, traits)
    }

    pub fn account_of(&mut self, charge: &Charge) -> AccountId {
        let key = (Arc::as_ptr(&charge.function), charge.item, charge.holder.clone());
        self.accounts.get(&key).copied().unwrap_or_else(|| {
            self.family_of(&charge.function);
            let id = self.register().id_of(charge.account());
            self.accounts.insert(key, id);
            id
        })
    }
}
