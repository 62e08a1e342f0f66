//! From a terminal's bytes to keys.

const ESCAPE: char = '\x1b';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    Enter,
    Escape,
    Backspace,
    Tab,
    BackTab,
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
    Interrupt,
    Suspend,
    Redraw,
}

/// Whether the rest of an escape sequence may still be on its way.
pub fn is_unfinished(bytes: &[u8]) -> bool {
    let Some(start) = bytes.iter().rposition(|byte| *byte == ESCAPE as u8) else { return false };
    match &bytes[start + 1..] {
        [] | b"O" => true,
        [b'[', parameters @ ..] => parameters.iter().all(|byte| (b' '..=b'?').contains(byte)),
        _ => false,
    }
}

/// A sequence that means nothing here is dropped whole, so that none of it is taken for a key.
pub fn parse(bytes: &[u8]) -> Vec<Key> {
    let text = String::from_utf8_lossy(bytes);
    let (mut chars, mut keys) = (text.chars().peekable(), Vec::new());
    while let Some(c) = chars.next() {
        keys.extend(match c {
            ESCAPE if chars.next_if(|c| matches!(c, '[' | 'O')).is_some() => {
                // The Linux console sends a second bracket for a function key.
                let is_function = chars.next_if_eq(&'[').is_some();
                let parameters: String = std::iter::from_fn(|| chars.next_if(|c| (' '..='?').contains(c))).collect();
                let last = chars.next_if(|c| ('@'..='~').contains(c));
                let last = if is_function { None } else { last };
                last.and_then(|last| sequence(parameters.split(';').next()?, last))
            }
            ESCAPE => Some(Key::Escape),
            '\r' | '\n' => Some(Key::Enter),
            '\t' => Some(Key::Tab),
            '\x7f' | '\x08' => Some(Key::Backspace),
            '\x03' | '\x1c' => Some(Key::Interrupt),
            '\x1a' => Some(Key::Suspend),
            '\x0c' => Some(Key::Redraw),
            _ => (!c.is_control()).then_some(Key::Char(c)),
        });
    }
    keys
}

fn sequence(number: &str, last: char) -> Option<Key> {
    Some(match (number, last) {
        (_, 'A') => Key::Up,
        (_, 'B') => Key::Down,
        (_, 'C') => Key::Right,
        (_, 'D') => Key::Left,
        (_, 'H') | ("1" | "7", '~') => Key::Home,
        (_, 'F') | ("4" | "8", '~') => Key::End,
        (_, 'Z') => Key::BackTab,
        (_, 'M') => Key::Enter,
        ("5", '~') => Key::PageUp,
        ("6", '~') => Key::PageDown,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_in_any_order_and_among_unknown_sequences() {
        let spellings = [
            ("q", Some(Key::Char('q'))),
            ("é", Some(Key::Char('é'))),
            ("\x1b[A", Some(Key::Up)),
            ("\x1bOB", Some(Key::Down)),
            ("\x1b[1;5C", Some(Key::Right)),
            ("\x1b[6~", Some(Key::PageDown)),
            ("\x1b[Z", Some(Key::BackTab)),
            ("\x03", Some(Key::Interrupt)),
            ("\x1bOQ", None),
            ("\x1b[[A", None),
            ("\x1b[15;2~", None),
            ("\x1b[?1;2c", None),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let typed: Vec<_> = (0..random.usize(..8)).filter_map(|_| random.choice(spellings)).collect();
            let bytes: String = typed.iter().map(|(bytes, _)| *bytes).collect();
            assert_eq!(parse(bytes.as_bytes()), Vec::from_iter(typed.iter().filter_map(|(_, key)| *key)), "{bytes:?}");
            assert!(!is_unfinished(bytes.as_bytes()) && is_unfinished(format!("{bytes}\x1b[1;").as_bytes()));

            let noise: Vec<_> =
                (0..random.usize(..12)).filter_map(|_| random.choice(*b"\x1b[O;1~A\xc3\x9b\x00")).collect();
            assert!(parse(&noise).iter().all(|key| !matches!(key, Key::Char(c) if c.is_control())), "{noise:?}");
        }
    }
}
