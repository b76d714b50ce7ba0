//! The functions of the C library that compiled Rust calls by itself. A file's content passes through none of them.

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, count: usize) -> *mut u8 {
    for index in 0..count {
        // SAFETY: the caller gives `count` bytes at each address.
        unsafe { *to.add(index) = *from.add(index) };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, count: usize) -> *mut u8 {
    for index in 0..count {
        // SAFETY: the caller gives `count` bytes.
        unsafe { *to.add(index) = byte as u8 };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, count: usize) -> i32 {
    // SAFETY: the caller gives `count` bytes at each address.
    let difference = |index| unsafe { i32::from(*left.add(index)) - i32::from(*right.add(index)) };
    (0..count).map(difference).find(|difference| *difference != 0).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, count: usize) -> i32 {
    // SAFETY: both functions ask the same of their caller.
    unsafe { memcmp(left, right, count) }
}
