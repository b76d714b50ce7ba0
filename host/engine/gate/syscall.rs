//! What a program with no C library needs of the processor: an entry point, and a way to call the kernel. The gate and
//! the SFTP server are both compiled with this file.

use core::arch::{asm, global_asm};

pub const EINTR: usize = 4;
/// Stands for the working folder.
pub const AT_FDCWD: usize = (-100_isize).cast_unsigned();
const EXIT_GROUP: usize = if cfg!(target_arch = "x86_64") { 231 } else { 94 };

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("Berth runs on x86-64 and ARM64");

#[cfg(target_arch = "x86_64")]
global_asm!(".globl _start", "_start:", "mov rdi, rsp", "call {}", sym enter);
#[cfg(target_arch = "aarch64")]
global_asm!(".globl _start", "_start:", "mov x0, sp", "bl {}", sym enter);

/// The kernel's first stack holds the number of arguments, and then two lists of strings that each end with null.
unsafe extern "C" fn enter(stack: *mut usize) -> ! {
    // SAFETY: both lists lie where the kernel has put them.
    let start = unsafe { Start { arguments: stack.add(1).cast(), variables: stack.add(*stack + 2).cast() } };
    crate::main(start)
}

/// Gives the call's result, or its error number.
///
/// # Safety
/// An argument that the call takes for an address must be valid for what the call does there.
pub unsafe fn call(number: usize, [first, second, third, fourth, fifth]: [usize; 5]) -> Result<usize, usize> {
    let result: isize;
    // SAFETY: these are the registers that the kernel reads and changes. The caller answers for the memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") first, in("rsi") second, in("rdx") third, in("r10") fourth, in("r8") fifth,
            lateout("rcx") _, lateout("r11") _,
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") first => result, in("x1") second, in("x2") third, in("x3") fourth, in("x4") fifth,
        );
    }
    usize::try_from(result).map_err(|_| result.unsigned_abs())
}

/// The program's command line and variables.
pub struct Start {
    /// The first is the program's own name, or the last argument that was taken.
    pub arguments: *mut *const u8,
    pub variables: *const *const u8,
}

/// # Safety
/// `string` must be null, or one of the strings on the first stack.
pub unsafe fn bytes_of(string: *const u8) -> &'static [u8] {
    if string.is_null() {
        return b"";
    }
    let mut length = 0;
    // SAFETY: each of those strings ends with a zero, and is never changed.
    unsafe {
        while *string.add(length) != 0 {
            length += 1;
        }
        core::slice::from_raw_parts(string, length)
    }
}

impl Start {
    /// The rest of the variable that begins with `prefix`.
    pub fn variable(&self, prefix: &[u8]) -> Option<&'static [u8]> {
        // SAFETY: nothing after the list's null is read.
        let strings = (0..).map(|index| unsafe { *self.variables.add(index) }).take_while(|string| !string.is_null());
        // SAFETY: they are on the first stack.
        strings.map(|string| unsafe { bytes_of(string) }).find_map(|variable| {
            let (name, value) = variable.split_at_checked(prefix.len())?;
            name.iter().zip(prefix).all(|(found, wanted)| found == wanted).then_some(value)
        })
    }
}

pub fn exit(code: u8) -> ! {
    loop {
        // SAFETY: it takes no address.
        unsafe { call(EXIT_GROUP, [code.into(), 0, 0, 0, 0]) }.ok();
    }
}
