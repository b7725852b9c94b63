//! Threads that are started before the boot is saved, and get their work after it.

use std::sync::mpsc::{self, Sender};

type Work = Box<dyn FnOnce() + Send>;

pub struct Threads {
    all: Vec<Sender<Work>>,
    used: usize,
}

impl Threads {
    pub fn start(count: usize) -> Self {
        let start = |_| {
            let (sender, receiver) = mpsc::channel::<Work>();
            std::thread::spawn(move || receiver.iter().for_each(|work| work()));
            sender
        };
        Self { all: (0..count).map(start).collect(), used: 0 }
    }

    /// Gives `work` a thread of its own.
    pub fn run(&mut self, work: impl FnOnce() + Send + 'static) {
        self.all[self.used].send(Box::new(work)).expect("an unused thread waits");
        self.used += 1;
    }
}
