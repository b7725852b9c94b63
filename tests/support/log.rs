//! The software PT unit's log of the instructions that it traced: the truth for decoders.

use std::path::Path;

/// One stretch of enabled tracing on one CPU.
pub struct Stretch {
    pub cpu: usize,
    /// The guest's TSC at its start.
    pub tsc: u64,
    pub addresses: Vec<u64>,
    /// How many interrupts and exceptions came during it.
    pub interruptions: usize,
}

/// Every stretch of one guest run: CPU after CPU, and in time order within each.
pub struct ExecutionLog(pub Vec<Stretch>);

impl ExecutionLog {
    /// Reads DIR/truth.cpuN, in which a word below 4096 is a mark that one value follows.
    pub fn read(directory: &Path) -> Self {
        const BEGIN: u64 = 1;
        const ASYNC: u64 = 3;
        let mut stretches = Vec::new();
        for cpu in 0.. {
            let Ok(bytes) = std::fs::read(directory.join(format!("truth.cpu{cpu}"))) else {
                assert!(cpu > 0, "{} has no execution log", directory.display());
                break;
            };
            let mut words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
            while let Some(word) = words.next() {
                let value = if word < 4096 { words.next().expect("a mark has a value") } else { 0 };
                if word == BEGIN {
                    let addresses = Vec::new();
                    stretches.push(Stretch { cpu, tsc: value, addresses, interruptions: 0 });
                } else if let Some(stretch) = stretches.last_mut() {
                    stretch.interruptions += usize::from(word == ASYNC);
                    stretch.addresses.extend((word >= 4096).then_some(word));
                }
            }
        }
        Self(stretches)
    }

    /// In the order of `ptslice dump --ips`.
    pub fn addresses(&self) -> Vec<u64> {
        self.0.iter().flat_map(|stretch| &stretch.addresses).copied().collect()
    }

    /// Checks a list of hexadecimal addresses, one a line, and names the first difference.
    #[track_caller]
    pub fn assert_equals(&self, lines: &str) {
        let parse = |line: &str| u64::from_str_radix(line.trim(), 16).expect("an address");
        let (decoded, executed): (Vec<_>, _) =
            (lines.lines().map(parse).collect(), self.addresses());
        assert!(!executed.is_empty(), "nothing was traced");
        let same = decoded.iter().zip(&executed).take_while(|(a, b)| a == b).count();
        let around =
            |all: &[u64]| all.iter().skip(same.saturating_sub(3)).take(8).copied().collect();
        let (ours, theirs): (Vec<_>, Vec<_>) = (around(&decoded), around(&executed));
        assert!(
            decoded == executed,
            "{} decoded and {} executed differ after {same}:\n decoded {ours:x?}\nexecuted {theirs:x?}",
            decoded.len(),
            executed.len()
        );
    }
}
