//! What /proc/cpuinfo says of the first CPU.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

pub struct CpuInfo(HashMap<String, String>);

impl CpuInfo {
    /// The file is read only once.
    pub fn read() -> &'static Self {
        static INFO: LazyLock<CpuInfo> = LazyLock::new(CpuInfo::parse);
        &INFO
    }

    fn parse() -> Self {
        let file = std::fs::File::open("/proc/cpuinfo").into_iter();
        let lines = file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        let pair =
            |line: String| line.split_once(':').map(|(k, v)| (k.trim().into(), v.trim().into()));
        Self(lines.map_while(pair).collect())
    }

    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    /// As perf spells it: `GenuineIntel,6,94,3`.
    pub fn id(&self) -> String {
        ["vendor_id", "cpu family", "model", "stepping"].map(|key| self.get(key)).join(",")
    }
}
