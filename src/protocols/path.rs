//! The ways in which servers read a path.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// How many times a chain of servers might decode one path.
const DECODINGS: usize = 3;

/// The path as the most lenient server would read it: decoded, in lower case, and without
/// parameters, empty segments or trailing dots. An error names what could lead out of its prefix.
pub(crate) fn lenient(path: &str) -> Result<Cow<'_, str>, &'static str> {
    if is_plain(path) {
        return Ok(Cow::Borrowed(path));
    }
    let mut read = String::with_capacity(path.len());
    for segment in path.split('/') {
        let decoded = decode(segment)?;
        let name = decoded
            .split([';', '?', '#'])
            .next()
            .unwrap_or_default()
            .trim();
        let bare = name.trim_end_matches(['.', ' ']);
        if bare.is_empty() && !name.is_empty() {
            return Err("a dot segment");
        }
        if !bare.is_empty() {
            read.push('/');
            read.push_str(bare);
        }
    }
    Ok(Cow::Owned(read))
}

pub(crate) fn with_encoded_slashes_as<'a>(path: &'a str, instead: &str) -> Cow<'a, str> {
    if path.contains('%') {
        path.replace("%2F", instead).replace("%2f", instead).into()
    } else {
        path.into()
    }
}

fn is_plain(path: &str) -> bool {
    let mut previous = 0;
    let plain = path.bytes().all(|byte| {
        let before = std::mem::replace(&mut previous, byte);
        matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b':' | b'.')
            || (byte == b'/' && !matches!(before, b'/' | b'.'))
    });
    plain && !matches!(previous, b'.' | b'/')
}

fn decode(segment: &str) -> Result<String, &'static str> {
    let mut bytes = segment.as_bytes().to_vec();
    for round in 0.. {
        let Cow::Owned(decoded) = Cow::from(percent_decode(&bytes)) else {
            break;
        };
        if round == DECODINGS {
            return Err("an escape that is encoded many times over");
        }
        bytes = decoded;
    }
    // Old decoders accept overlong UTF-8 and %uXXXX, and some fold full-width forms to ASCII.
    if bytes
        .windows(2)
        .any(|pair| matches!(pair, [0xc0 | 0xc1, _] | [0xe0 | 0xf0, 0x80]))
    {
        return Err("an overlong UTF-8 escape");
    }
    let text: String = String::from_utf8_lossy(&bytes)
        .chars()
        .map(narrow)
        .collect();
    let text = super::json::fold(&text).into_owned();
    if text.contains("%u00") {
        Err("a %u escape")
    } else if text.contains(['/', '\\']) {
        Err("an encoded slash or a backslash")
    } else if text.contains('\0') {
        Err("a NUL byte")
    } else {
        Ok(text)
    }
}

fn narrow(letter: char) -> char {
    match letter {
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(letter) - 0xfee0).unwrap_or(letter),
        '\u{2024}'..='\u{2026}' | '\u{fe52}' => '.',
        _ => letter,
    }
}
