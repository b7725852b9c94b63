//! The calls that have started, as they wait for their trace and until they are over.

use super::call::{Call, CallStage};
use super::feed::Feed;
use ptslice_perf::pairing::ThreadKey;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;

pub(crate) struct PendingCalls<'a, 'f> {
    pub feed: &'f RefCell<Feed<'a>>,
    by_thread: FxHashMap<ThreadKey, VecDeque<Rc<Call>>>,
    by_deadline: BinaryHeap<SoonestFirst>,
    /// The feed's, kept here since it is asked for at every timing packet.
    next_start: Option<u64>,
}

struct SoonestFirst(Rc<Call>);

impl Ord for SoonestFirst {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.0.deadline, other.0.index).cmp(&(self.0.deadline, self.0.index))
    }
}

impl PartialOrd for SoonestFirst {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SoonestFirst {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SoonestFirst {}

impl<'a, 'f> PendingCalls<'a, 'f> {
    pub fn new(feed: &'f RefCell<Feed<'a>>) -> Self {
        let next_start = feed.borrow().next_start();
        Self { feed, by_thread: FxHashMap::default(), by_deadline: BinaryHeap::new(), next_start }
    }

    /// A thread's first call whose window has not been opened, however late it starts.
    pub fn next_of(&mut self, key: ThreadKey) -> Option<Rc<Call>> {
        while self.first_waiting(key).is_none() && self.next_start.is_some() {
            self.admit();
        }
        self.first_waiting(key).cloned()
    }

    /// The call that a thread is in, if its window has not been opened.
    pub fn waiting(&mut self, key: ThreadKey, time: u64) -> Option<Rc<Call>> {
        while self.next_start.is_some_and(|start| start <= time) {
            self.admit();
        }
        self.first_waiting(key).filter(|call| call.start() <= time).cloned()
    }

    fn first_waiting(&mut self, key: ThreadKey) -> Option<&Rc<Call>> {
        let calls = self.by_thread.get_mut(&key)?;
        drop_opened(calls);
        calls.front()
    }

    /// Notes that all streams have reached a time, if no call starts or ends by then.
    #[inline(always)]
    pub fn passes_quietly_to(&mut self, time: u64) -> bool {
        let is_quiet = self.next_start.is_none_or(|start| start > time)
            && self.by_deadline.peek().is_none_or(|first| first.0.deadline > time);
        if is_quiet {
            self.feed.borrow_mut().now = time;
        }
        is_quiet
    }

    /// The next call that is over at a time, which all streams have reached.
    #[inline]
    pub fn due(&mut self, time: u64) -> Option<Rc<Call>> {
        loop {
            // A call that starts first may also be over first.
            let reached = self.next_start.map_or(time, |start| start.min(time));
            self.feed.borrow_mut().now = reached;
            if self.by_deadline.peek().is_some_and(|first| first.0.deadline <= reached) {
                return self.by_deadline.pop().map(|first| first.0);
            } else if self.next_start? > time {
                return None;
            }
            self.admit();
        }
    }

    #[inline(never)]
    fn admit(&mut self) {
        let mut feed = self.feed.borrow_mut();
        if let Some(call) = feed.take_call().map(Rc::new) {
            let of_thread = self.by_thread.entry(call.thread()).or_default();
            drop_opened(of_thread);
            of_thread.push_back(call.clone());
            self.by_deadline.push(SoonestFirst(call));
        }
        self.next_start = feed.next_start();
    }
}

fn drop_opened(calls: &mut VecDeque<Rc<Call>>) {
    while calls.pop_front_if(|call| call.stage.get() != CallStage::Waiting).is_some() {}
}
