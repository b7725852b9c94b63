//! Blanking the types that some functions and variables don't need. Ids and offsets of strings stay
//! as they are, and what is blank compresses to nothing.

use std::collections::HashSet;

const INTEGER: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;
/// A struct that lies behind more pointers than this keeps only its name.
const MAX_POINTERS: u32 = 2;

/// One type's words: its name, its kind and count, its size or target, and then its members.
struct Type<'a>(&'a [u32]);

impl Type<'_> {
    fn kind(&self) -> u32 {
        self.0[1] >> 24 & 0x1f
    }

    /// How many words each member has.
    fn stride(&self) -> usize {
        if matches!(self.kind(), ENUM | PROTOTYPE) { 2 } else { 3 }
    }

    fn length(&self) -> usize {
        match self.kind() {
            INTEGER | VARIABLE | DECLARATION_TAG => 4,
            ARRAY => 6,
            STRUCT | UNION | ENUM | PROTOTYPE | SECTION | ENUM64 => {
                3 + self.stride() * (self.0[1] & 0xffff) as usize
            }
            _ => 3,
        }
    }

    fn member_words(&self, index: usize) -> impl Iterator<Item = u32> {
        self.0[3..].chunks(self.stride()).map(move |member| member[index])
    }

    fn targets(&self) -> Vec<u32> {
        match self.kind() {
            // The qualifiers lie between those two.
            POINTER | TYPEDEF..=FUNCTION | VARIABLE | TYPE_TAG => vec![self.0[2]],
            ARRAY => vec![self.0[3], self.0[4]],
            STRUCT | UNION => self.member_words(1).collect(),
            PROTOTYPE => self.member_words(1).chain([self.0[2]]).collect(),
            _ => Vec::new(),
        }
    }

    fn names(&self) -> Vec<u32> {
        match self.kind() {
            STRUCT | UNION | ENUM | PROTOTYPE | ENUM64 => {
                self.member_words(0).chain([self.0[0]]).collect()
            }
            _ => vec![self.0[0]],
        }
    }
}

pub fn trim(btf: &[u8], wanted: &HashSet<&str>) -> Vec<u8> {
    let words: Vec<_> = btf.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let [header, types_at, types_size, strings_at, strings_size] =
        [1, 2, 3, 4, 5].map(|index| words[index] as usize);
    let strings = &btf[header + strings_at..][..strings_size];
    let name_at = |offset: u32| strings[offset as usize..].split(|&byte| byte == 0).next().unwrap();
    let mut rest = &words[(header + types_at) / 4..][..types_size / 4];
    let mut types = vec![Type(&[0; 3])];
    while !rest.is_empty() {
        types.push(Type(rest.split_off(..Type(rest).length()).unwrap()));
    }

    let is_root = |each: &Type| {
        matches!(each.kind(), FUNCTION | VARIABLE)
            && str::from_utf8(name_at(each.0[0])).is_ok_and(|name| wanted.contains(name))
    };
    let distances = distances(&types, is_root);
    let (mut kept, mut kept_strings) = (Vec::new(), vec![0; strings.len()]);
    for (each, distance) in types.iter().zip(distances).skip(1) {
        let forward = [each.0[0], u32::from(each.kind() == UNION) << 31 | FORWARD << 24, 0];
        let trimmed = match distance {
            None => Type(&[0, POINTER << 24, 0]),
            Some(pointers) if is_too_far(each, pointers) => Type(&forward),
            Some(_) => Type(each.0),
        };
        for offset in trimmed.names() {
            let name = name_at(offset);
            kept_strings[offset as usize..][..name.len()].copy_from_slice(name);
        }
        kept.extend(trimmed.0.iter().flat_map(|word| word.to_le_bytes()));
    }
    let size = kept.len() as u32;
    let header = [words[0], 24, 0, size, size, strings_size as u32].map(u32::to_le_bytes);
    [header.as_flattened(), &kept, &kept_strings].concat()
}

fn is_too_far(each: &Type, pointers: u32) -> bool {
    matches!(each.kind(), STRUCT | UNION) && pointers > MAX_POINTERS && each.0[0] != 0
}

/// For each type, the fewest pointers between a root and it.
fn distances(types: &[Type], is_root: impl Fn(&Type) -> bool) -> Vec<Option<u32>> {
    let mut distances = vec![None; types.len()];
    let roots = (0..types.len()).filter(|&id| is_root(&types[id]));
    let mut pending: Vec<_> = roots.map(|id| (id, 0)).collect();
    while let Some((id, pointers)) = pending.pop() {
        if distances[id].is_some_and(|known| known <= pointers) {
            continue;
        }
        distances[id] = Some(pointers);
        if !is_too_far(&types[id], pointers) {
            let further = pointers + u32::from(types[id].kind() == POINTER);
            pending
                .extend(types[id].targets().into_iter().map(|target| (target as usize, further)));
        }
    }
    distances
}
