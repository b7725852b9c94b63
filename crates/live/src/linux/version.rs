//! The running kernel's version, for the few things that it can't be asked about.

use ptslice_system::procfs::kernel_release;

pub fn is_at_least(major: u32, minor: u32) -> bool {
    numbers_of(&kernel_release()) >= [major, minor]
}

fn numbers_of(release: &str) -> [u32; 2] {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
    [numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_by_number() {
        assert!(numbers_of("6.9.12-generic") < [6, 13]);
        assert_eq!(numbers_of("7.3+deb13-amd64"), [7, 3]);
    }
}
