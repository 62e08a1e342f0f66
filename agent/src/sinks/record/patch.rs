//! What changed between two JSON values.
//!
//! A patch that is an object changes the fields, or the items by their index, that it names. One that
//! is an array holds a replacement, and any other is the replacement itself.

use serde_json::{Map, Value};

/// Names an array's new length, when it has become shorter.
pub const LENGTH: &str = "length";
/// Names the items added at an array's end.
pub const MORE: &str = "more";

pub fn between(old: &Value, new: &Value) -> Value {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) if old.keys().eq(new.keys()) => {
            let changed = old.values().zip(new).filter(|(old, (_, new))| old != new);
            changed.map(|(old, (key, new))| (key.clone(), between(old, new))).collect()
        }
        (Value::Array(old), Value::Array(new)) => {
            let changed = old.iter().zip(new).enumerate().filter(|(_, (old, new))| old != new);
            let mut patch: Map<_, _> = changed.map(|(at, (old, new))| (at.to_string(), between(old, new))).collect();
            if new.len() < old.len() {
                patch.insert(LENGTH.into(), new.len().into());
            } else if new.len() > old.len() {
                patch.insert(MORE.into(), new[old.len()..].into());
            }
            patch.into()
        }
        (_, Value::Object(_) | Value::Array(_)) => Value::Array(vec![new.clone()]),
        _ => new.clone(),
    }
}

/// `None` if the patch was not made for this value.
pub fn apply(value: &mut Value, patch: Value) -> Option<()> {
    match (value, patch) {
        (Value::Object(fields), Value::Object(patch)) => {
            for (key, patch) in patch {
                apply(fields.get_mut(&key)?, patch)?;
            }
        }
        (Value::Array(items), Value::Object(patch)) => {
            for (key, patch) in patch {
                match (&*key, patch) {
                    (LENGTH, length) => items.truncate(length.as_u64()? as usize),
                    (MORE, Value::Array(more)) => items.extend(more),
                    (at, patch) => apply(items.get_mut(at.parse::<usize>().ok()?)?, patch)?,
                }
            }
        }
        (_, Value::Object(_)) => return None,
        (value, Value::Array(mut replacement)) => *value = replacement.pop()?,
        (value, replacement) => *value = replacement,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Small, so that two often have parts in common.
    fn any_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        let count = random.usize(..4);
        match random.u8(if depth == 0 { 0..3 } else { 2..7 }) {
            0 => Value::Null,
            1 => MORE.into(),
            2 => random.u8(..3).into(),
            3 | 4 => (0..count * count).map(|_| any_value(random, depth - 1)).collect(),
            _ => [LENGTH, MORE, "0"][..count].iter().map(|key| (*key, any_value(random, depth - 1))).collect(),
        }
    }

    #[test]
    fn a_patch_turns_the_old_value_into_the_new() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let (mut old, new) = (any_value(&mut random, 3), any_value(&mut random, 3));
            // A patch for another value may fail, and must not panic.
            apply(&mut old.clone(), any_value(&mut random, 3));
            let patch = between(&old, &new);
            assert_eq!((apply(&mut old, patch), old), (Some(()), new));
        }
    }
}
