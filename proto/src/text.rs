//! Small functions on text that the library and the agent must compute alike.

/// The 64-bit FNV-1a hash. It is the same on every host and in every version, so it may be stored and exported.
pub fn fnv1a(bytes: impl IntoIterator<Item = u8>) -> u64 {
    const OFFSET_BASIS: u64 = 0xCBF2_9CE4_8422_2325;
    const PRIME: u64 = 0x0100_0000_01B3;
    bytes.into_iter().fold(OFFSET_BASIS, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(PRIME))
}

/// A host's name as part of a file's name: only its ASCII letters, digits and hyphens.
pub fn file_safe_host_name(host: &str) -> String {
    host.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').collect()
}

/// Writes each byte as `%XX`, unless it `is_plain`. Only ASCII other than `%` may be plain.
pub(crate) fn percent_encode(bytes: impl IntoIterator<Item = u8>, is_plain: fn(&u8) -> bool) -> String {
    let encode = |byte| if is_plain(&byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") };
    bytes.into_iter().map(encode).collect()
}

/// `None` if an escape is broken. The `percent-encoding` crate would let that through as text.
pub(crate) fn percent_decode(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(bytes)
}
