//! The program's allocator. mimalloc is the fastest, but keeps pages for each size and thread, which adds up in a run of
//! many processes. Those are told to use glibc's, which is a fifth smaller there.
#![allow(unsafe_code, reason = "an allocator has no safe interface")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::process::Command;
use std::sync::LazyLock;

use mimalloc::MiMalloc;

const VARIABLE: &CStr = c"MLFLOW_IOT_COMPACT";

/// It is settled at the first allocation, and so must make none.
// SAFETY: the name is a C string, and no other thread is there yet to change the environment.
static IS_COMPACT: LazyLock<bool> =
    LazyLock::new(|| cfg!(target_env = "gnu") && !unsafe { libc::getenv(VARIABLE.as_ptr()) }.is_null());

/// For the `#[global_allocator]` of a program that runs pipelines.
pub struct Allocator;

macro_rules! chosen {
    ($($call:tt)*) => {
        // SAFETY: the choice never changes, and the caller's promises are passed on.
        unsafe { if *IS_COMPACT { System.$($call)* } else { MiMalloc.$($call)* } }
    };
}

// SAFETY: every call goes to one and the same sound allocator.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        chosen!(alloc(layout))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        chosen!(alloc_zeroed(layout))
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        chosen!(realloc(block, layout, size))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        chosen!(dealloc(block, layout))
    }
}

/// How a child is to manage its memory.
#[derive(Clone, Copy)]
pub(crate) enum Heap {
    Usual,
    /// With mimalloc, which gives back freed pages at once. A worker chooses that from its plan, but a broker has none.
    Thrifty,
    Compact,
}

impl Heap {
    pub fn impose(self, child: &mut Command) {
        match self {
            Self::Usual => {}
            Self::Thrifty => _ = child.env("MIMALLOC_PURGE_DELAY", "0"),
            Self::Compact => _ = child.env(&*VARIABLE.to_string_lossy(), "1"),
        }
    }
}

/// Must come before a child starts its threads.
pub(crate) fn prepare() {
    #[cfg(target_env = "gnu")]
    if *IS_COMPACT {
        let heaps = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        // SAFETY: both only change settings. Setting the threshold keeps it from rising with each large block.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, heaps as libc::c_int);
            libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        }
    }
}

/// Gives back what is free. mimalloc keeps that for each thread, so a pool of them is asked too, if there is one.
pub(crate) fn release_free(has_pool: bool) {
    #[cfg(target_env = "gnu")]
    if *IS_COMPACT {
        // SAFETY: it touches only free blocks.
        unsafe { libc::malloc_trim(0) };
        return;
    }
    if has_pool {
        rayon::broadcast(|_| mimalloc::collect(true));
    }
    mimalloc::collect(true);
}
