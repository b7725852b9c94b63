//! Pairing the sample at a call's entry with the one at its exit: the next exit in the same thread.

use rustc_hash::FxHashMap;

/// Tells threads apart, though every CPU's idle thread has id 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadKey(u64);

impl ThreadKey {
    #[inline]
    pub fn new(tid: u32, cpu: Option<u32>) -> Self {
        if tid == 0 { Self(1 << 32 | u64::from(cpu.unwrap_or(0))) } else { Self(tid.into()) }
    }

    /// Stands for whichever thread runs on a stream that no record tells about.
    pub fn unknown_on(stream: usize) -> Self {
        Self(!(stream as u64))
    }
}

/// The call that each thread is in. `Call` is whatever the user keeps from an entry to its exit.
#[derive(Clone)]
pub struct OpenCalls<Call>(FxHashMap<ThreadKey, Open<Call>>);

#[derive(Clone)]
struct Open<Call> {
    call: Call,
    /// The entries inside it whose exits are still to come.
    nested: u32,
}

impl<Call> Default for OpenCalls<Call> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<Call> OpenCalls<Call> {
    pub fn get(&self, thread: ThreadKey) -> Option<&Call> {
        Some(&self.0.get(&thread)?.call)
    }

    pub fn get_mut(&mut self, thread: ThreadKey) -> Option<&mut Call> {
        Some(&mut self.0.get_mut(&thread)?.call)
    }

    /// Returns the call that the thread was still in, whose exit was lost or will never come.
    pub fn enter(&mut self, thread: ThreadKey, call: Call) -> Option<Call> {
        Some(self.0.insert(thread, Open { call, nested: 0 })?.call)
    }

    /// An entry that only extends the open call, which is returned: its exit won't end that call.
    pub fn nest(&mut self, thread: ThreadKey) -> Option<&mut Call> {
        let open = self.0.get_mut(&thread)?;
        open.nested += 1;
        Some(&mut open.call)
    }

    /// Returns the call that ends here, unless there is none or the exit is a nested one's.
    pub fn exit(&mut self, thread: ThreadKey) -> Option<Call> {
        let open = self.0.get_mut(&thread)?;
        if open.nested > 0 {
            open.nested -= 1;
            return None;
        }
        self.abandon(thread)
    }

    /// Returns the call that a thread was in, which will have no exit.
    pub fn abandon(&mut self, thread: ThreadKey) -> Option<Call> {
        Some(self.0.remove(&thread)?.call)
    }

    /// The same for all threads, in no order.
    pub fn abandon_all(&mut self) -> impl Iterator<Item = Call> {
        self.0.drain().map(|(_, open)| open.call)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_ends_the_outermost_call_of_its_own_thread() {
        let mut calls = OpenCalls::default();
        let [idle_0, idle_1] = [0, 1].map(|cpu| ThreadKey::new(0, Some(cpu)));
        assert_eq!(calls.enter(idle_0, "lost its exit"), None);
        assert_eq!(calls.enter(idle_0, "outer"), Some("lost its exit"));
        calls.nest(idle_0);
        assert_eq!(calls.exit(idle_1), None);
        assert_eq!([(); 3].map(|()| calls.exit(idle_0)), [None, Some("outer"), None]);
        assert_eq!(ThreadKey::new(7, Some(0)), ThreadKey::new(7, Some(1)));
    }
}
