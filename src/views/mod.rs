//! The commands that answer a question about single calls.

mod call;
pub mod diff;
mod head;
mod pager;
mod pick;
mod place;
pub mod show;
pub mod why;

use anyhow::Result;

/// The views recurse over call trees, and a traced program's may be tens of thousands deep.
fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    const STACK: usize = 256 << 20;
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
