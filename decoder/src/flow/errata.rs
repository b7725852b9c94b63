//! The CPU errata that would mislead a decoder and can't be told from the packets alone.
//! Those that can (BDM70, SKD010, SKD022, APL11) are allowed for on every CPU.

/// Intel's names, from its specification updates.
#[derive(Clone, Copy, Default)]
pub(crate) struct Errata {
    /// The branch before a transaction's abort may carry a wrong target.
    pub bdm64: bool,
    /// An overflow may begin inside a CYC packet.
    pub skd007: bool,
    /// An overflow that ends while tracing is off may still send a FUP.
    pub apl12: bool,
}

impl Errata {
    pub fn of(cpu: Option<(u32, u32)>) -> Self {
        let model = cpu.filter(|cpu| cpu.0 == 6).map_or(0, |cpu| cpu.1);
        Self {
            bdm64: matches!(model, 0x3d | 0x47 | 0x4f | 0x56),
            skd007: matches!(model, 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6),
            apl12: matches!(model, 0x5c | 0x5f | 0x7a),
        }
    }
}
