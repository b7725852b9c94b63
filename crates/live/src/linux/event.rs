//! Opening and controlling one perf event.
#![allow(unsafe_code)]

use perf_event::events::Software;
use perf_event::{Builder, Counter};
use perf_event_open_sys::ioctls;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

pub use perf_event_open_sys::bindings as abi;
pub type Attr = abi::perf_event_attr;

/// An attr with nothing else set: enabled, and counting in every mode.
pub fn attr(kind: u32, config: u64) -> Attr {
    let mut attr = Attr::default();
    attr.size = size_of::<Attr>() as u32;
    attr.type_ = kind;
    attr.config = config;
    attr
}

/// The software event that counts nothing, and carries sideband records or a ring.
pub fn dummy() -> Attr {
    attr(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into())
}

/// Makes a PT event start paused, or a member of its group pause or resume it.
pub fn set_aux_action(attr: &mut Attr, action: u32) {
    // The bindings predate the field.
    attr.__reserved_3 = action;
}

pub fn bytes_of(attr: &Attr) -> &[u8] {
    // SAFETY: the attr is plain integers without padding, and starts out zeroed.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(attr).cast(), size_of::<Attr>()) }
}

/// What an event watches. `None` means any, and one of the two must be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    /// A thread id; 0 is the calling thread.
    pub task: Option<i32>,
    pub cpu: Option<u32>,
}

impl Scope {
    pub const THIS_THREAD: Self = Self { task: Some(0), cpu: None };

    pub fn cpu(cpu: u32) -> Self {
        Self { task: None, cpu: Some(cpu) }
    }
}

#[derive(Debug)]
pub struct Event(Counter);

impl Event {
    /// Opens an event exactly as `attr` says. [`super::rights::explain_open`] explains a failure.
    pub fn open(attr: &Attr, scope: Scope, leader: Option<&mut Event>) -> io::Result<Self> {
        let mut builder = Builder::new(Software::DUMMY);
        *builder.attrs_mut() = *attr;
        match scope.task {
            Some(task) => builder.observe_pid(task),
            None => builder.any_pid(),
        };
        if let Some(cpu) = scope.cpu {
            builder.one_cpu(cpu as usize);
        }
        match leader {
            Some(leader) => builder.build_with_group(&mut leader.0).map(Self),
            None => builder.build().map(Self),
        }
    }

    /// The id that this event's records carry, and those of its inherited copies.
    pub fn id(&self) -> u64 {
        self.0.id()
    }

    /// Enables the event and its inherited copies. Members run whenever their leader does.
    pub fn enable(&mut self) -> io::Result<()> {
        self.0.enable()
    }

    pub fn disable(&mut self) -> io::Result<()> {
        self.0.disable()
    }

    /// For reading counts and attaching BPF programs.
    pub fn counter(&mut self) -> &mut Counter {
        &mut self.0
    }

    /// Sets a tracepoint's condition or a PT event's address filter. The kernel allows it once.
    pub fn set_filter(&self, filter: &str) -> io::Result<()> {
        let filter = CString::new(filter)?;
        // SAFETY: the kernel only reads the string, which outlives the call.
        check(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) })
    }

    /// The ids of the BPF programs that anyone has attached to this event's tracepoint.
    pub fn attached_programs(&self) -> io::Result<Vec<u32>> {
        /// The kernel's limit for one tracepoint.
        const MAX_PROGRAMS: usize = 64;
        // The room for ids, their number, and the ids.
        let mut query = [0; 2 + MAX_PROGRAMS];
        query[0] = MAX_PROGRAMS as u32;
        // SAFETY: the kernel writes only the number, and as many ids as there is room for.
        check(unsafe { ioctls::QUERY_BPF(self.0.as_raw_fd(), query.as_mut_ptr().cast()) })?;
        Ok(query[2..].iter().copied().take(query[1] as usize).collect())
    }

    /// Sends this event's records to the ring of `owner`, which must be mapped and on the same CPU.
    pub fn redirect_to(&self, owner: &Event) -> io::Result<()> {
        // SAFETY: the ioctl takes two descriptors and touches no memory of ours.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) })
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the counter keeps its descriptor open for as long as it is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.0.as_raw_fd()) }
    }
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
