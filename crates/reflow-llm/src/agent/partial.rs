//! JSON that is still being written.

use serde_json::Value;

/// The longest escape is a pair of surrogates.
const LONGEST_ESCAPE: usize = r"\ud83d\ude00".len();

/// The first object in `text`, as far as it goes. A string may be cut short; a key or a number that
/// may yet grow is left out.
pub(super) fn so_far(text: &str) -> Option<Value> {
    let text = &text[text.find('{')?..];
    // `whole` is where the last complete part ends.
    let (mut closers, mut whole, mut last) = (Vec::new(), 0, b' ');
    let (mut quoted, mut escaped, mut is_value) = (false, false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            b'"' if quoted => (quoted, whole) = (false, if is_value { at + 1 } else { whole }),
            _ if quoted || byte.is_ascii_whitespace() => continue,
            b'"' => (quoted, is_value) = (true, last == b':' || closers.last() == Some(&']')),
            b'{' | b'[' => {
                closers.push(if byte == b'{' { '}' } else { ']' });
                whole = at + 1;
            }
            b'}' | b']' => {
                closers.pop();
                whole = at + 1;
            }
            b',' => whole = at,
            _ => {}
        }
        last = byte;
        if closers.is_empty() {
            break;
        }
    }
    let closers = String::from_iter(closers.into_iter().rev());
    let read = |end: usize, quote: &str| serde_json::from_str(&format!("{}{quote}{closers}", text.get(..end)?)).ok();
    if quoted && is_value {
        return (0..LONGEST_ESCAPE).find_map(|cut| read(text.len().checked_sub(cut)?, "\""));
    }
    read(whole, "")
}
