//! Writes packets as the Intel SDM lays them out.

pub const MODE_64: &[u8] = b"\x99\x01";
pub const MODE_32: &[u8] = b"\x99\x02";
pub const MODE_16: &[u8] = b"\x99\x00";
pub const PSBEND: &[u8] = b"\x02\x23";
pub const OVF: &[u8] = b"\x02\xf3";
/// TIP.PGD without an address.
pub const PGD: &[u8] = b"\x01";

#[derive(Default)]
pub struct Encoder {
    pub bytes: Vec<u8>,
    last_ip: Option<u64>,
    /// With this, an address takes any form that fits instead of the shortest.
    pub chance: Option<fastrand::Rng>,
}

impl Encoder {
    /// A stream that starts with tracing on, in 64-bit code.
    pub fn at(address: u64) -> Self {
        let mut encoder = Self::default();
        encoder.header(address);
        encoder
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub fn psb(&mut self) -> &mut Self {
        self.last_ip = Some(0);
        self.raw(&b"\x02\x82".repeat(8))
    }

    pub fn header(&mut self, address: u64) -> &mut Self {
        self.psb().raw(MODE_64).fup(address).raw(PSBEND)
    }

    /// The oldest bit first, in the short form if they fit.
    pub fn tnt(&mut self, bits: &[bool]) -> &mut Self {
        let marked = bits.iter().fold(1u64, |marked, &bit| marked << 1 | u64::from(bit));
        match bits.len() {
            0 => self,
            1..=6 => self.raw(&[(marked << 1) as u8]),
            _ => self.raw(b"\x02\xa3").raw(&marked.to_le_bytes()[..6]),
        }
    }

    pub fn tip(&mut self, address: u64) -> &mut Self {
        self.with_address(0x0d, address)
    }

    pub fn fup(&mut self, address: u64) -> &mut Self {
        self.with_address(0x1d, address)
    }

    /// Erratum BDM70's, against which the CPU doesn't compress.
    pub fn stray_fup(&mut self, address: u64) {
        self.fup(address).last_ip = None;
    }

    pub fn enable(&mut self, address: u64) -> &mut Self {
        self.with_address(0x11, address)
    }

    pub fn leave_to(&mut self, address: u64) -> &mut Self {
        self.with_address(0x01, address)
    }

    /// Tracing goes off before the instruction at `address`.
    pub fn stop(&mut self, address: u64) -> &mut Self {
        self.fup(address).raw(PGD)
    }

    fn with_address(&mut self, opcode: u8, address: u64) -> &mut Self {
        let same_above =
            |bits: u32| self.last_ip.is_some_and(|last| address >> bits == last >> bits);
        let is_canonical = (address << 16) as i64 >> 16 == address as i64;
        let forms = [
            (1, 2, same_above(16)),
            (2, 4, same_above(32)),
            (3, 6, is_canonical),
            (4, 6, same_above(48)),
            (6, 8, true),
        ];
        let fitting: Vec<_> = forms.into_iter().filter(|form| form.2).collect();
        let choice = self.chance.as_mut().map_or(0, |chance| chance.usize(..fitting.len()));
        let (form, length, _) = fitting[choice];
        self.last_ip = Some(address);
        self.raw(&[form << 5 | opcode]).raw(&address.to_le_bytes()[..length])
    }
}
