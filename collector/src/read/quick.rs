//! A quicker way into a struct for the JSON that procfreq itself writes.
//!
//! Most of a line is keys, and they come in the same order line after line. So the next key is
//! guessed from the one before it, and checked with one comparison instead of being scanned and
//! looked up. Escapes, signs, fractions, `null` and arrays are left to `serde_json`.

use std::fmt;

use serde::de::value::{BorrowedStrDeserializer, U64Deserializer};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

/// So many digits always fit a `u64`.
const MAX_DIGITS: usize = 19;
/// Records hold maps, and those hold no more.
const MAX_DEPTH: u8 = 2;

/// What was learnt about the order of one struct's keys.
#[derive(Debug, Default)]
pub struct Quick {
    /// The last two keys that followed each field, by its index. One past the last field
    /// stands for an unknown key, and two past it for the start of the line.
    followers: Vec<[Guess; 2]>,
}

/// All that lies between two values: a comma, a key and a colon. `index` is the key's field.
#[derive(Clone, Copy, Debug)]
struct Guess {
    bytes: Words,
    mask: Words,
    length: usize,
    index: usize,
}

type Words = [u64; 3];
type Window = [u8; size_of::<Words>()];

impl Guess {
    const NONE: Self = Self { bytes: [1; _], mask: [0; _], length: 0, index: 0 };

    /// `None` if the key is too long to be guessed.
    fn new(text: &[u8], index: usize) -> Option<Self> {
        let (mut bytes, mut mask, length): (Window, Window, _) = ([0; _], [0; _], text.len());
        bytes.get_mut(..length)?.copy_from_slice(text);
        mask[..length].fill(u8::MAX);
        Some(Self { bytes: bytemuck::cast(bytes), mask: bytemuck::cast(mask), length, index })
    }

    #[inline(always)]
    fn fits(&self, ahead: &Window) -> bool {
        let ahead: Words = bytemuck::cast(*ahead);
        (0..ahead.len()).fold(0, |odd, at| odd | ahead[at] & self.mask[at] ^ self.bytes[at]) == 0
    }
}

impl Quick {
    /// `None` says only that `serde_json` must decide.
    pub fn parse<'de, T: Deserialize<'de>>(&mut self, text: &'de str) -> Option<T> {
        let mut scanner = Scanner { text, at: 0, depth: 0, followers: &mut self.followers };
        let value = T::deserialize(&mut scanner).ok()?;
        scanner.rest().trim_ascii().is_empty().then_some(value)
    }
}

#[derive(Debug)]
struct Unusual;

impl fmt::Display for Unusual {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("unusual JSON")
    }
}

impl std::error::Error for Unusual {}

impl de::Error for Unusual {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

struct Scanner<'a, 'de> {
    text: &'de str,
    at: usize,
    depth: u8,
    followers: &'a mut Vec<[Guess; 2]>,
}

impl<'de> Scanner<'_, 'de> {
    #[inline]
    fn rest(&self) -> &'de [u8] {
        &self.text.as_bytes()[self.at..]
    }

    #[inline]
    fn eat(&mut self, bytes: &[u8]) -> bool {
        let is_there = self.rest().starts_with(bytes);
        self.at += if is_there { bytes.len() } else { 0 };
        is_there
    }

    /// Takes a comma or colon, and the space that some writers put after it.
    #[inline]
    fn separator(&mut self, byte: u8) -> Result<(), Unusual> {
        (self.eat(&[byte, b' ']) || self.eat(&[byte])).then_some(()).ok_or(Unusual)
    }

    #[inline]
    fn string(&mut self) -> Result<&'de str, Unusual> {
        let inside = self.rest().strip_prefix(b"\"").ok_or(Unusual)?;
        let length = memchr::memchr2(b'"', b'\\', inside).filter(|&end| inside[end] == b'"');
        let (start, length) = (self.at + 1, length.ok_or(Unusual)?);
        self.at = start + length + 1;
        Ok(&self.text[start..start + length])
    }

    #[inline(always)]
    fn number(&mut self) -> Result<u64, Unusual> {
        let rest = self.rest();
        let (mut value, mut digits) = rest.first_chunk().map_or((0, 0), leading_digits);
        for digit in rest[digits..].iter().take_while(|byte| byte.is_ascii_digit()) {
            value = value.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
            digits += 1;
        }
        let is_padded = digits > 1 && self.rest()[0] == b'0';
        self.at += digits;
        ((1..=MAX_DIGITS).contains(&digits) && !is_padded).then_some(value).ok_or(Unusual)
    }

    fn object<V: Visitor<'de>>(
        &mut self,
        fields: Option<&'static [&'static str]>,
        visitor: V,
    ) -> Result<V::Value, Unusual> {
        if self.depth == MAX_DEPTH || !self.eat(b"{") {
            return Err(Unusual);
        }
        self.depth += 1;
        let value = visitor.visit_map(Entries { scanner: self, fields, previous: None });
        self.depth -= 1;
        value
    }
}

/// The value and count of the digits that eight bytes begin with, without a branch on each.
#[inline]
fn leading_digits(bytes: &[u8; 8]) -> (u64, usize) {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let values = u64::from_le_bytes(*bytes) ^ (EACH * u64::from(b'0'));
    // A byte over 9 has its top bit set, or gets it by the addition. A carry reaches only later bytes.
    let others = (values | values.wrapping_add(EACH * (0x7f - 9))) & (EACH * 0x80);
    let count = others.trailing_zeros() / 8;
    // The shift pads with leading zeros. Then neighbours are joined in pairs, fours and eights.
    let ones = values.unbounded_shl(64 - 8 * count);
    let pairs = (ones * 10 + (ones >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    ((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff, count as usize)
}

impl<'de> Deserializer<'de> for &mut Scanner<'_, 'de> {
    type Error = Unusual;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unusual> {
        match self.rest().first() {
            Some(b'"') => visitor.visit_borrowed_str(self.string()?),
            Some(b'{') => self.object(None, visitor),
            _ if self.eat(b"true") => visitor.visit_bool(true),
            _ if self.eat(b"false") => visitor.visit_bool(false),
            _ => visitor.visit_u64(self.number()?),
        }
    }

    #[inline(always)]
    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unusual> {
        visitor.visit_u64(self.number()?)
    }

    #[inline(always)]
    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unusual> {
        self.deserialize_u64(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Unusual> {
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Unusual> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.string()?))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Unusual> {
        self.followers.resize(fields.len() + 2, [Guess::NONE; 2]);
        self.object(Some(fields), visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

/// The entries of a struct, if it has `fields`, or else of a map.
struct Entries<'s, 'a, 'de> {
    scanner: &'s mut Scanner<'a, 'de>,
    fields: Option<&'static [&'static str]>,
    previous: Option<usize>,
}

impl<'de> Entries<'_, '_, 'de> {
    /// Takes all up to the next value, and returns its key. `None` at the end of the object.
    fn key(&mut self) -> Result<Option<&'de str>, Unusual> {
        if self.scanner.eat(b"}") {
            return Ok(None);
        }
        if self.previous.replace(0).is_some() {
            self.scanner.separator(b',')?;
        }
        let key = self.scanner.string()?;
        self.scanner.separator(b':').map(|()| Some(key))
    }

    /// The same, with the key's index in `fields`, or their number if it is none of them.
    #[inline(always)]
    fn field(&mut self, fields: &[&str]) -> Result<Option<usize>, Unusual> {
        let previous = self.previous.unwrap_or(fields.len() + 1);
        let (guesses, ahead) =
            (&self.scanner.followers[previous], self.scanner.rest().first_chunk());
        self.previous = match ahead.and_then(|ahead| guesses.iter().find(|guess| guess.fits(ahead)))
        {
            Some(guess) => {
                self.scanner.at += guess.length;
                Some(guess.index)
            }
            None => self.look_up(fields, previous)?,
        };
        Ok(self.previous)
    }

    #[cold]
    fn look_up(&mut self, fields: &[&str], previous: usize) -> Result<Option<usize>, Unusual> {
        let (rest, from) = (self.scanner.rest(), self.scanner.at);
        let Some(key) = self.key()? else { return Ok(None) };
        let index = fields.iter().position(|field| *field == key).unwrap_or(fields.len());
        if let Some(guess) = Guess::new(&rest[..self.scanner.at - from], index) {
            let guesses = &mut self.scanner.followers[previous];
            *guesses = [guess, guesses[0]];
        }
        Ok(Some(index))
    }
}

impl<'de> MapAccess<'de> for Entries<'_, '_, 'de> {
    type Error = Unusual;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Unusual> {
        match self.fields {
            // A derived struct takes a field's index in place of its name.
            Some(fields) => self
                .field(fields)?
                .map(|index| seed.deserialize(U64Deserializer::new(index as u64))),
            None => self.key()?.map(|key| seed.deserialize(BorrowedStrDeserializer::new(key))),
        }
        .transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Unusual> {
        seed.deserialize(&mut *self.scanner)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::record::MhzSource;

    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Sample {
        a: Option<u64>,
        ab: Option<u32>,
        b: Option<String>,
        c: Option<bool>,
        d: Option<BTreeMap<String, u64>>,
        e: Option<MhzSource>,
    }

    #[test]
    fn usual_lines_take_the_quick_way() {
        let mut quick = Quick::default();
        for line in [
            r#"{"a":1,"ab":2,"b":"é","c":true,"d":{"k":3,"l":4},"e":"probe"}"#,
            r#"{"e": "aperf", "unknown": {"x": "y"}, "d": {}, "a": 9999999999999999999} "#,
            "{}",
        ] {
            assert_eq!(quick.parse::<Sample>(line), Some(serde_json::from_str(line).unwrap()));
        }
    }

    const ENTRY: &str = r#"("(a|ab|z)": ?([1-9][0-9]{0,21}|-1|1\.0|1e2|null)|"(b|é)":"(é|x|\\"|\\n){0,3}"|"c":(true|false|1)|"d":\{("k":[1-9])?\}|"e":"(probe|x)")"#;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2_000, ..crate::testing::seeded() })]

        #[test]
        fn numbers_of_every_length_are_exact(number: u64, shift in 1..64u32) {
            let line = format!(r#"{{"a":{},"b":"é"}}"#, number >> shift);
            prop_assert_eq!(Quick::default().parse::<Sample>(&line).unwrap().a, Some(number >> shift));
        }

        #[test]
        fn whatever_it_accepts_serde_json_reads_alike(
            lines in prop::collection::vec((prop::collection::vec(ENTRY, 0..4), 0..80usize), 1..8),
        ) {
            let mut quick = Quick::default();
            for (entries, lost) in lines {
                let whole = format!("{{{}}}{:24}", entries.join(","), "");
                let line: String = whole.chars().enumerate().filter(|(at, _)| *at != lost).map(|(_, c)| c).collect();
                if let Some(sample) = quick.parse::<Sample>(&line) {
                    prop_assert_eq!(Some(sample), serde_json::from_str(&line).ok(), "{}", line);
                }
            }
        }
    }
}
