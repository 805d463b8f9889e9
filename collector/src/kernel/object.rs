//! The eBPF object, with the configuration written into its instructions.

use anyhow::{Context, Result};
use aya_obj::generated::BPF_F_NO_PREALLOC;
use procfreq_common::{CONFIG_MARK, Config, OVERFLOW_FLAGS_MARK};

static OBJECT: &[u8] = include_bytes!("../../ebpf/procfreq.bpf.o");

/// `BPF_ALU64 | BPF_MOV | BPF_K`, which extends the sign of its number.
const SET_REGISTER: u8 = 0xb7;

/// The object as aligned words, which is how its parser needs it.
pub fn configured(config: &Config) -> Result<Vec<u64>> {
    let values: &[i64] = bytemuck::cast_slice(std::slice::from_ref(config));
    let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(OBJECT);
    for word in bytemuck::cast_slice_mut::<_, [u8; 8]>(&mut words) {
        if let Some(&value) = marked_field(*word).and_then(|field| values.get(field)) {
            let value = i32::try_from(value)
                .with_context(|| format!("{value} is too large for an eBPF instruction"))?;
            word[4..].copy_from_slice(&value.to_le_bytes());
        }
    }
    // An older kernel warns of a program that merely names a map with this flag.
    let flags = if config.may_grow != 0 { BPF_F_NO_PREALLOC } else { 0 };
    for word in bytemuck::cast_slice_mut::<_, u32>(&mut words) {
        if *word == OVERFLOW_FLAGS_MARK {
            *word = flags;
        }
    }
    Ok(words)
}

/// Which word of `Config` an instruction asks for.
fn marked_field(instruction: [u8; 8]) -> Option<usize> {
    let [SET_REGISTER, _, 0, 0, number @ ..] = instruction else { return None };
    Some((u32::from_le_bytes(number) as usize).checked_sub(CONFIG_MARK)? / 8)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use bytemuck::Zeroable;

    use super::*;

    const FIELDS: usize = size_of::<Config>() / 8;

    /// Nothing but instructions may pass for a mark, and no field may be left without a use.
    #[test]
    fn the_marks_are_the_instructions_that_use_each_field() {
        let marks = |bytes: &[u8]| -> Vec<usize> {
            let fields = bytes.as_chunks().0.iter().filter_map(|word| marked_field(*word));
            fields.filter(|field| *field < FIELDS).collect()
        };
        let words: Vec<u64> = bytemuck::pod_collect_to_vec(OBJECT);
        let object = aya_obj::Object::parse(bytemuck::cast_slice(&words)).unwrap();
        let instructions = object.functions.values().flat_map(|function| &function.instructions);
        let fields = CONFIG_MARK..CONFIG_MARK + size_of::<Config>();
        let in_code = instructions.filter(|one| fields.contains(&(one.imm as usize))).count();
        assert_eq!(marks(OBJECT).len(), in_code);
        assert_eq!(BTreeSet::from_iter(marks(OBJECT)).len(), FIELDS);
        assert!(marks(bytemuck::cast_slice(&configured(&Config::zeroed()).unwrap())).is_empty());
    }

    #[test]
    fn only_the_maps_that_tables_grow_into_get_other_flags() {
        let words = OBJECT.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        assert_eq!(words.filter(|word| *word == OVERFLOW_FLAGS_MARK).count(), 3);
        for may_grow in [0, 1] {
            let words = configured(&Config { may_grow, ..Config::zeroed() }).unwrap();
            for (name, map) in aya_obj::Object::parse(bytemuck::cast_slice(&words)).unwrap().maps {
                let is_lazy = map.map_flags() & BPF_F_NO_PREALLOC != 0;
                assert_eq!(is_lazy, may_grow == 1 && name.starts_with("MORE_"), "{name}");
            }
        }
    }

    /// Before Linux 6.0, arm64 refuses a program that has both.
    #[test]
    fn no_program_makes_a_tail_call_and_calls_a_function() {
        const CALL: u8 = 0x85;
        const TAIL_CALL: i32 = 12;
        let words: Vec<u64> = bytemuck::pod_collect_to_vec(OBJECT);
        let mut jumpers = Vec::new();
        for function in
            aya_obj::Object::parse(bytemuck::cast_slice(&words)).unwrap().functions.into_values()
        {
            let calls = || function.instructions.iter().filter(|one| one.code == CALL);
            if calls().any(|call| call.src_reg() == 0 && call.imm == TAIL_CALL) {
                assert!(calls().all(|call| call.src_reg() == 0), "{}", function.name);
                jumpers.push(function.name);
            }
        }
        jumpers.sort();
        assert_eq!(jumpers, ["flush", "hrtimer_expire_exit"]);
    }

    #[test]
    fn a_value_that_would_be_cut_is_refused() {
        assert!(configured(&Config { reference_khz: 1 << 31, ..Config::zeroed() }).is_err());
    }
}
