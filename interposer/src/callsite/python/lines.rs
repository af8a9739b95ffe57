//! Decodes a code object's table of lines. CPython's own function would need the object to stay alive.

/// Gives the line of the instruction at a byte offset, counted from the function's first line. `None` if it has no line.
pub type LineDecoder = fn(table: &[u8], offset: i64) -> Option<i64>;

/// In 3.10, each entry is a length in bytes and a change of line.
pub fn in_pairs(table: &[u8], offset: i64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for &[length, change] in table.as_chunks().0 {
        let change = Some(change.cast_signed()).filter(|&it| it != i8::MIN);
        (end, line) = (end + i64::from(length), line + i64::from(change.unwrap_or(0)));
        if offset < end {
            return change.map(|_| line);
        }
    }
    None
}

/// From 3.11 on, only an entry's first byte has its top bit set. That byte has the entry's form and its length.
pub fn in_locations(table: &[u8], offset: i64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let change = match entry[0] >> 3 & 15 {
            15 => None,
            13 | 14 => Some(signed_varint(&entry[1..])),
            form => Some(form.saturating_sub(10).into()),
        };
        (end, line) = (end + 2 * i64::from((entry[0] & 7) + 1), line + change.unwrap_or(0));
        if offset < end {
            return change.map(|_| line);
        }
    }
    None
}

/// Six bits to a byte, the lowest first, of which the very lowest is the sign.
fn signed_varint(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take(5).take_while(|&byte| byte & 64 != 0).count() + 1;
    let number = bytes.iter().take(length).rfold(0, |number, byte| number << 6 | i64::from(byte & 63));
    if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
}
