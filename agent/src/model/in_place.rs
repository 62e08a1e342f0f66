//! Updating a snapshot in place, so that a reading in which nothing new appears allocates nothing.

use super::snapshot::Text;

/// Sets a text, which allocates only if it differs.
pub fn keep(kept: &mut Option<Text>, text: Option<&str>) {
    if kept.as_deref() != text {
        *kept = text.map(Text::from);
    }
}

/// The first item that is `wanted`, or a new one at the end.
pub fn find_or_add<T>(list: &mut Vec<T>, wanted: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
    let index = list.iter().position(wanted).unwrap_or_else(|| {
        list.push(new());
        list.len() - 1
    });
    &mut list[index]
}
