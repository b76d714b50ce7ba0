//! Keeps the C library's allocator from holding on to memory that the node has freed.

/// Limits how many heaps glibc keeps. Call it before any thread starts.
///
/// By default glibc makes up to eight for each core, and each keeps what was freed in it. Tasks move to another thread
/// at every database call, so a busy daemon would fill them all, and double in size.
#[cfg(target_env = "gnu")]
pub fn limit_arenas(count: usize) {
    let count = libc::c_int::try_from(count).unwrap_or(libc::c_int::MAX);
    #[expect(unsafe_code, reason = "glibc takes this setting only through a C function")]
    // SAFETY: The call takes two numbers, and no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, count)
    };
}

/// Other C libraries keep no heap for each thread.
#[cfg(not(target_env = "gnu"))]
pub fn limit_arenas(_count: usize) {}
