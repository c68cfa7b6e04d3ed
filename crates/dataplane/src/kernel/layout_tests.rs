//! A daemon reuses pinned maps of its own layout unchecked, so no type in them may change unnoticed.

use std::{fmt::Write, hash::Hasher, time::Duration};

use btf_rs::{Btf, Type};
use object::{Object, ObjectSection};

use super::{
    maps::{OBJECT, SHARED},
    pins::LAYOUT,
    sizes::{Machine, Sizes},
};

/// Writes out a type as the program's BTF has it. That of a map holds its key and value.
fn describe(btf: &Btf, kind: &Type, text: &mut String) {
    match kind {
        Type::Int(int) => return write!(text, "{} bytes", int.size()).unwrap(),
        Type::Array(array) => write!(text, "{} of ", array.len()).unwrap(),
        Type::Struct(it) | Type::Union(it) => {
            write!(text, "{} bytes {{", it.size()).unwrap();
            for member in &it.members {
                write!(text, "{} at {}: ", btf.resolve_name(member).unwrap(), member.bit_offset())
                    .unwrap();
                describe(btf, &btf.resolve_chained_type(member).unwrap(), text);
            }
            return text.push('}');
        }
        _ => {}
    }
    if let Some(Ok(inner)) = kind.as_btf_type().map(|it| btf.resolve_chained_type(it)) {
        describe(btf, &inner, text);
    }
}

fn digest<'a>(maps: impl IntoIterator<Item = &'a str>, mut text: String) -> u64 {
    let object = object::File::parse(OBJECT).unwrap();
    let btf = Btf::from_bytes(object.section_by_name(".BTF").unwrap().data().unwrap()).unwrap();
    for name in maps {
        let (types, before) = (btf.resolve_types_by_name(name).unwrap(), text.len());
        describe(&btf, types.iter().find(|it| matches!(it, Type::Var(_))).unwrap(), &mut text);
        assert!(text[before..].contains("value at"), "{name}: {text}");
    }
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(text.as_bytes());
    hasher.finish()
}

#[test]
fn the_pinned_maps_are_those_of_their_layout() {
    let machine = Machine { possible_cpus: 8, online_cpus: 4, tick: Duration::from_millis(4) };
    let sizes =
        [1024, 1 << 20].map(|sources| Sizes { sources, machine, simulated: false }.of_maps());
    assert_eq!(
        (LAYOUT, digest(SHARED, format!("{sizes:?}"))),
        (4, 4_799_316_321_402_886_512),
        "a pinned map has changed: raise LAYOUT, and then put both numbers here"
    );
}

#[test]
fn the_maps_that_outlive_a_layout_have_not_changed() {
    let digest = digest(["NAMES", "COUNTERS", "BANS", "SLOTS"], String::new());
    assert_eq!(
        digest, 8_321_373_898_452_051_648,
        "these need a migration, unless only a field's name has changed"
    );
}
