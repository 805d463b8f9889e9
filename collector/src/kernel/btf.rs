//! Finds members and constants in the kernel's BTF, in one pass and without decoding the rest.
//!
//! The format is in the kernel's `Documentation/bpf/btf.rst`.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

const MAGIC: u16 = 0xeb9f;
/// Deeper nesting than this is a loop in a damaged file.
const MAX_DEPTH: usize = 32;

mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FWD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

/// One type: three words, and more that depend on its kind.
#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    /// For a struct, that its members' offsets share their word with a bit field's size.
    flag: bool,
    size_or_type: u32,
    tail: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

fn assemble(types: &[u32], strings: &[u8]) -> Vec<u8> {
    let length = size_of_val(types) as u32;
    let header = [u32::from(MAGIC) | 1 << 16, 24, 0, length, length, strings.len() as u32];
    [bytemuck::cast_slice(&header), bytemuck::cast_slice(types), strings].concat()
}

impl<'a> Type<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        use kind::*;
        let (Some(name), Some(info), Some(size_or_type)) =
            (word(bytes, 0), word(bytes, 1), word(bytes, 2))
        else {
            bail!("a type is cut short")
        };
        let (kind, count) = (info >> 24 & 0x7f, (info & 0xff_ffff) as usize);
        let words = match kind {
            PTR | FWD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNC | FLOAT | TYPE_TAG => 0,
            INT | VAR | DECL_TAG => 1,
            ARRAY => 3,
            ENUM | FUNC_PROTO => 2 * count,
            STRUCT | UNION | DATASEC | ENUM64 => 3 * count,
            _ => bail!("type kind {kind} is newer than this procfreq"),
        };
        let tail = bytes.get(12..12 + 4 * words).context("a type is cut short")?;
        Ok(Self { name, kind, flag: info >> 31 != 0, size_or_type, tail })
    }
}

pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type starts, by its ID less one.
    starts: Vec<u32>,
    /// The IDs of the wanted types.
    ids: HashMap<&'a str, u32>,
}

impl<'a> Btf<'a> {
    /// Indexes `bytes`. Only the structs, enums, typedefs and functions in `wanted` can be looked up.
    pub fn scan(bytes: &'a [u8], wanted: &[&'a str]) -> Result<Self> {
        ensure!(bytes.starts_with(&MAGIC.to_ne_bytes()), "it is not BTF");
        let section = |index| {
            let start = word(bytes, 1)? as usize + word(bytes, index)? as usize;
            bytes.get(start..)?.get(..word(bytes, index + 1)? as usize)
        };
        let (types, strings) = section(2).zip(section(4)).context("it is cut short")?;
        let mut btf = Self {
            types,
            strings,
            starts: Vec::with_capacity(types.len() / 16),
            ids: HashMap::new(),
        };

        // Most names can be ruled out by their first three bytes.
        let prefix = |name: &[u8]| {
            name.iter()
                .take(3)
                .take_while(|byte| **byte != 0)
                .fold(0, |hash, &byte| (hash * 41 + usize::from(byte)) % 8192)
        };
        let mut is_wanted = [false; 8192];
        wanted.iter().for_each(|name| is_wanted[prefix(name.as_bytes())] = true);

        let mut at = 0;
        while at < types.len() {
            let next = Type::read(&types[at..])?;
            btf.starts.push(at as u32);
            at += 12 + next.tail.len();
            if matches!(next.kind, kind::STRUCT | kind::ENUM | kind::TYPEDEF | kind::FUNC)
                && strings.get(next.name as usize..).is_some_and(|name| is_wanted[prefix(name)])
                && let Some(name) = wanted.iter().find(|name| btf.is_named(next.name, name))
                // A function can share its name with a struct, and only iterators are functions.
                && (next.kind == kind::FUNC) == name.starts_with("bpf_iter_")
            {
                btf.ids.entry(name).or_insert(btf.starts.len() as u32);
            }
        }
        Ok(btf)
    }

    pub fn id(&self, name: &str) -> Option<u32> {
        self.ids.get(name).copied()
    }

    pub fn size_of(&self, name: &str) -> Option<u64> {
        Some(self.get(self.id(name)?)?.size_or_type.into())
    }

    /// The byte offset of a member, written like `task_struct.se.cfs_rq`.
    pub fn offset_of(&self, path: &str) -> Option<u64> {
        Some(self.bit_offset_of(path)? / 8)
    }

    /// The same in bits, for a bit field.
    pub fn bit_offset_of(&self, path: &str) -> Option<u64> {
        let mut names = path.split('.');
        let root = (0, self.id(names.next()?)?);
        let (bits, _) = names.try_fold(root, |(bits, id), name| {
            let (offset, id) = self.member(id, name, 0)?;
            Some((bits + offset, id))
        })?;
        Some(bits)
    }

    pub fn enum_value(&self, name: &str, variant: &str) -> Option<u32> {
        let mut variants = self.get(self.id(name)?)?.tail.chunks_exact(8);
        word(
            variants
                .find(|entry| word(entry, 0).is_some_and(|name| self.is_named(name, variant)))?,
            1,
        )
    }

    /// BTF in which these typedefs and functions have their IDs, and all other types are pointers.
    /// It is all that aya needs to attach, and far quicker to parse.
    pub fn outline(&self, names: &[String]) -> Vec<u8> {
        let last = names.iter().filter_map(|name| self.id(name)).max().unwrap_or(0);
        let (mut types, mut strings) = (vec![[0, kind::PTR << 24, 0]; last as usize], vec![0]);
        for name in names {
            if let Some((id, found)) = self.id(name).and_then(|id| Some((id, self.get(id)?))) {
                types[id as usize - 1] = [strings.len() as u32, found.kind << 24, 0];
                strings.extend(name.bytes().chain([0]));
            }
        }
        assemble(types.as_flattened(), &strings)
    }

    /// A member's offset in bits and its type. It may lie in an anonymous struct or union.
    fn member(&self, id: u32, name: &str, depth: usize) -> Option<(u64, u32)> {
        let owner = self.get(id).filter(|_| depth < MAX_DEPTH)?;
        match owner.kind {
            kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::TYPE_TAG => {
                self.member(owner.size_or_type, name, depth + 1)
            }
            kind::STRUCT | kind::UNION => owner.tail.chunks_exact(12).find_map(|member| {
                let (own_name, id) = (word(member, 0)?, word(member, 1)?);
                let bits =
                    u64::from(word(member, 2)? & if owner.flag { 0xff_ffff } else { u32::MAX });
                match own_name {
                    0 => self.member(id, name, depth + 1).map(|(inner, id)| (bits + inner, id)),
                    _ => self.is_named(own_name, name).then_some((bits, id)),
                }
            }),
            _ => None,
        }
    }

    fn get(&self, id: u32) -> Option<Type<'a>> {
        let start = *self.starts.get((id as usize).checked_sub(1)?)?;
        Type::read(&self.types[start as usize..]).ok()
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let rest =
            self.strings.get(offset as usize..).and_then(|text| text.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `struct task { int pad; union { struct inner se; }; }` and `struct inner { int pad, cpu; }`,
    /// with `se` at `bits`.
    fn sample(bits: u32) -> Vec<u8> {
        let strings = b"\0task\0pad\0se\0inner\0cpu\0ids\0one\0";
        #[rustfmt::skip]
        let types: &[u32] = &[
            0, kind::INT << 24, 4, 32,
            13, kind::STRUCT << 24 | 2, 8,  6, 1, 0,  19, 1, 32,
            0, kind::UNION << 24 | 1, 8,  10, 2, 0,
            1, 1 << 31 | kind::STRUCT << 24 | 2, 64,  6, 1, 3 << 24,  0, 3, bits,
            23, kind::ENUM << 24 | 1, 4,  27, 7,
        ];
        assemble(types, strings)
    }

    #[test]
    fn offsets_follow_the_kernel_at_hand() {
        for (bits, offset) in [(192, 28), (224, 32)] {
            let bytes = sample(bits);
            let btf = Btf::scan(&bytes, &["task", "ids"]).unwrap();
            assert_eq!(btf.offset_of("task.se.cpu"), Some(offset));
            assert_eq!((btf.offset_of("task.s"), btf.offset_of("inner.cpu")), (None, None));
            assert_eq!((btf.size_of("task"), btf.enum_value("ids", "one")), (Some(64), Some(7)));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn damage_gives_an_error_or_an_offset_within_reach(at in 0..180usize, byte: u8, keep in 0..400usize) {
            let mut bytes = sample(192);
            let at = at % bytes.len();
            bytes[at] = byte;
            bytes.truncate(keep);
            if let Ok(btf) = Btf::scan(&bytes, &["task"]) {
                prop_assert!(btf.offset_of("task.se.cpu").is_none_or(|offset| offset < 1 << 32));
            }
        }
    }
}
