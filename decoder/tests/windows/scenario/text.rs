//! The kernel's text, which is written as it first runs.

use std::collections::BTreeMap;

/// The room for one way through a function, from its start or from a taken branch.
const PART_SIZE: u64 = 512;
const FUNCTION_SIZE: u64 = 64 * PART_SIZE;

pub struct Text {
    base: u64,
    /// In order of address.
    functions: Vec<Function>,
    instructions: BTreeMap<u64, Vec<u8>>,
    /// Where the other way from an instruction leads.
    other_ways: BTreeMap<u64, u64>,
}

struct Function {
    name: String,
    parts: u64,
}

impl Text {
    pub fn at(base: u64) -> Self {
        let functions = vec![Function { name: "_text".into(), parts: 1 }];
        Self { base, functions, instructions: BTreeMap::new(), other_ways: BTreeMap::new() }
    }

    /// Where a function starts.
    pub fn function(&mut self, name: &str) -> u64 {
        let known = self.functions.iter().position(|function| function.name == name);
        let index = known.unwrap_or(self.functions.len());
        if known.is_none() {
            self.functions.push(Function { name: name.into(), parts: 1 });
        }
        self.start_of(index)
    }

    /// A place for what follows a taken branch or a fixup at `address`, in the same function.
    pub fn other_way(&mut self, address: u64) -> u64 {
        let index = self.index_at(address);
        let (start, function) = (self.start_of(index), &mut self.functions[index]);
        *self.other_ways.entry(address).or_insert_with(|| {
            assert!(function.parts * PART_SIZE < FUNCTION_SIZE, "{} is full", function.name);
            function.parts += 1;
            start + (function.parts - 1) * PART_SIZE
        })
    }

    /// Code is the same each time that it runs, so only a branch lets a function do something else.
    pub fn write(&mut self, address: u64, instruction: &[u8]) {
        let name = &self.functions[self.index_at(address)].name;
        let known = self.instructions.entry(address).or_insert_with(|| instruction.into());
        assert!(known == instruction, "{name} did something else here before; branch first");
        assert!(address % PART_SIZE + 15 < PART_SIZE, "{name} is too long");
    }

    pub fn end(&self) -> u64 {
        self.start_of(self.functions.len())
    }

    pub fn kallsyms(&self) -> String {
        let names = self.functions.iter().map(|function| &function.name[..]).chain(["_etext"]);
        names.enumerate().map(|(at, name)| format!("{:x} T {name}\n", self.start_of(at))).collect()
    }

    /// An ELF core file with one segment.
    pub fn kcore(&self) -> Vec<u8> {
        const CODE_OFFSET: u64 = 4096;
        const INT3: u8 = 0xcc;
        let size = self.end() - self.base;
        let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        // ET_CORE, EM_X86_64 and the version; the entry and the tables' offsets; flags and sizes.
        file.extend(bytemuck::bytes_of(&[4u16, 62, 1, 0]));
        file.extend(bytemuck::bytes_of(&[0u64, 64, 0]));
        file.extend(bytemuck::bytes_of(&[0u16, 0, 64, 56, 1, 0, 0, 0]));
        // PT_LOAD, to read and execute.
        file.extend(bytemuck::bytes_of(&[1u32, 5]));
        file.extend(bytemuck::bytes_of(&[CODE_OFFSET, self.base, 0, size, size, 4096]));
        file.resize((CODE_OFFSET + size) as usize, INT3);
        for (address, instruction) in &self.instructions {
            let offset = (address - self.base + CODE_OFFSET) as usize;
            file[offset..][..instruction.len()].copy_from_slice(instruction);
        }
        file
    }

    fn start_of(&self, index: usize) -> u64 {
        self.base + index as u64 * FUNCTION_SIZE
    }

    fn index_at(&self, address: u64) -> usize {
        ((address - self.base) / FUNCTION_SIZE) as usize
    }
}
