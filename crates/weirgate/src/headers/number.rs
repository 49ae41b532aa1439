//! Numbers as text, with no allocation for the small ones that most fields hold.

use std::borrow::Cow;

const DIGITS: usize = 4;
const COUNT: usize = 10_000;

/// `0000`, `0001` and so on, end to end.
static TABLE: &str = {
    static BYTES: [u8; COUNT * DIGITS] = {
        let mut bytes = [0; COUNT * DIGITS];
        let mut index = 0;
        while index < bytes.len() {
            let place = 10usize.pow((DIGITS - 1 - index % DIGITS) as u32);
            bytes[index] = b'0' + (index / DIGITS / place % 10) as u8;
            index += 1;
        }
        bytes
    };
    match str::from_utf8(&BYTES) {
        Ok(text) => text,
        Err(_) => panic!("digits are UTF-8"),
    }
};

#[inline(always)]
pub(crate) fn text(number: u64) -> Cow<'static, str> {
    if number >= COUNT as u64 {
        return large(number).into();
    }
    let end = (number as usize + 1) * DIGITS;
    let length = number.checked_ilog10().unwrap_or(0) as usize + 1;
    TABLE[end - length..end].into()
}

/// With no spare capacity, so that it becomes a field's value with no further allocation.
fn large(number: u64) -> String {
    itoa::Buffer::new().format(number).into()
}

pub(crate) fn parse(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}
