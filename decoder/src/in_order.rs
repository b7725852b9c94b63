//! Works through a list on several threads, and takes the results in the list's order.

use std::ops::ControlFlow;
use std::sync::{Mutex, mpsc};

/// How many results may be under way, for each thread.
const AHEAD: usize = 2;

/// Each thread works with a state of its own, and those are returned. `take` runs on this thread.
pub fn map<Item, State: Send, Output: Send>(
    items: impl Iterator<Item = Item> + Send,
    threads: usize,
    new_state: impl Fn() -> State + Sync,
    work: impl Fn(&mut State, Item) -> Output + Sync,
    mut take: impl FnMut(Output) -> ControlFlow<()>,
) -> Vec<State> {
    let items = Mutex::new(items);
    let (promise, promised) = mpsc::sync_channel(AHEAD * threads);
    let help = |promise: mpsc::SyncSender<mpsc::Receiver<Output>>| {
        // Under the lock, so that the promises are in the order of the items.
        let claim = || {
            let mut items = items.lock().ok()?;
            let (item, (deliver, result)) = (items.next()?, mpsc::channel());
            promise.send(result).ok().map(|()| (item, deliver))
        };
        let mut state = new_state();
        while let Some((item, deliver)) = claim() {
            _ = deliver.send(work(&mut state, item));
        }
        state
    };
    let states: Vec<_> = std::thread::scope(|scope| {
        let start = |promise| std::thread::Builder::new().spawn_scoped(scope, || help(promise));
        let promises = std::iter::repeat_n(promise, if threads > 1 { threads } else { 0 });
        let helpers: Vec<_> = promises.map(start).filter_map(Result::ok).collect();
        // A broken promise is a helper's panic, which joining passes on.
        _ = promised.into_iter().map_while(|result| result.recv().ok()).try_for_each(&mut take);
        let join = |helper: std::thread::ScopedJoinHandle<'_, State>| {
            helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        helpers.into_iter().map(join).collect()
    });
    if !states.is_empty() {
        return states;
    }
    let (mut items, mut state) = (items.into_inner().expect("no helper has run"), new_state());
    _ = items.try_for_each(|item| take(work(&mut state, item)));
    vec![state]
}

/// The same without states, up to the first error of `take`.
pub fn try_for_each<Item, Output: Send, Error>(
    items: impl Iterator<Item = Item> + Send,
    threads: usize,
    work: impl Fn(Item) -> Output + Sync,
    mut take: impl FnMut(Output) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut taken = Ok(());
    let go_on = |output| {
        taken = take(output);
        if taken.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    map(items, threads, || (), |(), item| work(item), go_on);
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_order_and_a_break_ends_the_work() {
        for threads in [1, 2, 7] {
            let mut taken = Vec::new();
            let square = |done: &mut usize, item: usize| {
                *done += 1;
                item * item
            };
            let done = map(0.., threads, usize::default, square, |square| {
                taken.push(square);
                if taken.len() < 500 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            assert!(taken.into_iter().eq((0..500).map(|item| item * item)));
            assert!(done.iter().sum::<usize>() <= 500 + AHEAD * threads);
        }
    }
}
